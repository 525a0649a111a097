//go:build unix

package compat

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keyCount is enough to give records to every shard of the scenario.
const keyCount = 256

// event is a line that a consumer prints.
type event struct {
	Client             string
	Elected            bool
	Shard, Key         string
	Arrival, Watermark time.Time
	// ID counts the records produced, from 0. Record n has the key n % keyCount.
	ID int `json:"Data,string"`
}

// history checks the fleet's events, in the order in which they happened.
type history struct {
	leader    string
	handled   int
	perKey    [keyCount]int    // records handled
	latest    map[string]event // by shard
	watermark event            // the one with the latest
}

func keyOf(id int) string { return fmt.Sprint("key-", id%keyCount) }

// add accepts a record only if it is the next one of its key, and no watermark has passed it.
func (h *history) add(e event) error {
	if e.Elected {
		h.leader = e.Client
		return nil
	}
	if !e.Watermark.IsZero() {
		if e.Watermark.After(h.watermark.Watermark) {
			h.watermark = e
		}
		return nil
	}
	key := e.ID % keyCount
	switch next := h.perKey[key]*keyCount + key; {
	case e.Key != keyOf(e.ID):
		return fmt.Errorf("%+v has the wrong key", e)
	case e.ID < next:
		return fmt.Errorf("%+v is a repeat", e)
	case e.ID > next:
		return fmt.Errorf("%+v came before record %d of its key, which is lost or out of order", e, next)
	case e.Arrival.Before(h.watermark.Watermark):
		return fmt.Errorf("%+v was handled after %s had the watermark %s", e, h.watermark.Client, h.watermark.Watermark)
	}
	h.perKey[key]++
	h.handled++
	h.latest[e.Shard] = e
	return nil
}

func TestHistoryAcceptsOnlyTheNextRecordOfAKey(t *testing.T) {
	h := history{latest: map[string]event{}}
	add := func(id int) error { return h.add(event{Key: keyOf(id), ID: id}) }
	require.NoError(t, add(1))
	require.NoError(t, add(0), "different keys have no order")
	assert.ErrorContains(t, add(1), "repeat")
	assert.ErrorContains(t, add(1+2*keyCount), "lost or out of order")
	assert.ErrorContains(t, h.add(event{Key: keyOf(3), ID: 2}), "wrong key")
	require.NoError(t, add(1+keyCount))
	assert.Equal(t, 3, h.handled)
}

func TestHistoryRefusesARecordThatAWatermarkHasPassed(t *testing.T) {
	h := history{latest: map[string]event{}}
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	require.NoError(t, h.add(event{Watermark: noon}))
	require.NoError(t, h.add(event{Watermark: noon.Add(-time.Minute)}), "another client may know less")
	require.NoError(t, h.add(event{Key: keyOf(0), ID: 0, Arrival: noon}))
	assert.ErrorContains(t, h.add(event{Key: keyOf(1), ID: 1, Arrival: noon.Add(-time.Second)}), "had the watermark")
}
