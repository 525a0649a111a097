//go:build integration && unix

package localstack

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keyCount is enough to give records to every shard of the fleet's stream.
const keyCount = 16

// delivery is a line that a consumer's process prints.
type delivery struct {
	Client, Shard string
	// Number counts the records produced, from 0. Record n has the key n % keyCount.
	Number int `json:",string"`
}

// journal checks a fleet's deliveries, in the order in which they happened.
type journal struct {
	killed  string              // the client whose records may come again
	handler map[int]string      // the last client to handle each record
	latest  map[string]delivery // by shard
	last    map[int]int         // by key: the record that was handled last
	repeats int
}

func newJournal() *journal {
	return &journal{handler: map[int]string{}, latest: map[string]delivery{}, last: map[int]int{}}
}

// add accepts the next record of a key. It also lets a key go back, but only over the killed client's records.
func (j *journal) add(d delivery) error {
	key := d.Number % keyCount
	next := key
	last, begun := j.last[key]
	if begun {
		next = last + keyCount
	}
	earlier, repeated := j.handler[d.Number]
	if d.Number > next {
		return fmt.Errorf("%+v came before record %d of its key, which is lost or out of order", d, next)
	}
	if repeated && (earlier != j.killed || d.Client == j.killed) {
		return fmt.Errorf("%+v repeats a record of %s, and no kill explains that", d, earlier)
	}
	if repeated {
		j.repeats++
	}
	j.last[key] = d.Number
	j.handler[d.Number] = d.Client
	j.latest[d.Shard] = d
	return nil
}

func TestTheJournalAllowsOnlyAKilledClientsRecordsToRepeat(t *testing.T) {
	j := newJournal()
	add := func(client string, nth int) error { return j.add(delivery{Client: client, Number: nth * keyCount}) }
	require.NoError(t, add("left", 0))
	require.NoError(t, add("killed", 1))
	require.NoError(t, add("killed", 2))
	assert.ErrorContains(t, add("killed", 4), "lost or out of order")
	assert.ErrorContains(t, add("heir", 1), "repeats", "before the kill")

	j.killed = "killed"
	assert.ErrorContains(t, add("killed", 1), "repeats", "by the killed client itself")
	assert.ErrorContains(t, add("heir", 0), "repeats", "another client's record")
	require.NoError(t, add("heir", 1))
	assert.ErrorContains(t, add("heir", 1), "repeats", "a second time")
	assert.ErrorContains(t, add("heir", 3), "lost or out of order")
	require.NoError(t, add("heir", 2))
	require.NoError(t, add("heir", 3))
	assert.Equal(t, 2, j.repeats)
}
