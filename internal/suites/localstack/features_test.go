//go:build integration && unix

package localstack

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

var errBadRecord = errors.New("the record is bad")

// aggregate packs payloads as the KPL does. Each has a key of its own.
func aggregate(payloads ...string) string {
	var records []testutil.UserRecord
	for _, payload := range payloads {
		records = append(records, testutil.UserRecord{Key: "key-" + payload, Data: []byte(payload)})
	}
	return string(testutil.Aggregate(records...))
}

func TestAKPLAggregateIsUnpackedAndResumedInside(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		sequences := a.put(lowKey, aggregate("1", "2", "3"), "plain")
		first := a.startWith(failOn("2", errBadRecord))
		require.ErrorIs(t, first.wait(), errBadRecord)
		assert.Equal(t, []string{"1"}, first.data())

		second := a.start()
		second.await("plain")
		second.stop()

		require.Equal(t, []string{"2", "3", "plain"}, second.data())
		resumed := second.records()[0]
		assert.Equal(t, "key-2", resumed.PartitionKey)
		assert.Equal(t, sequences[0], resumed.SequenceNumber)
		assert.Equal(t, 1, resumed.SubSequenceNumber)
	})
}

func TestLatestIsTheTimeOfTheFirstStart(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		fromLatest := kinlease.WithStartPosition(kinlease.Latest())
		a.put(lowKey, "before the start")
		boundary()
		first := a.start(fromLatest)
		first.awaitFetch()
		first.stop()
		assert.Empty(t, first.data())

		a.put(lowKey, "while stopped")
		boundary()

		assert.Equal(t, []string{"while stopped"}, a.readThrough("while stopped", fromLatest))
	})
}

func TestABackfillReadsBetweenTwoTimesAndEnds(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		a.put(lowKey, "too early")
		from := boundary()
		a.put(lowKey, "parent")
		a.split(shard0, 2)
		a.put(lowKey, "child")
		to := boundary()
		// A later record ends one child. The other stays empty, so only the passing of time ends it.
		a.put(lowKey, "too late")

		c := a.start(kinlease.WithStartPosition(kinlease.AtTime(from)), kinlease.WithStopPosition(kinlease.AtTime(to)))

		require.NoError(t, c.wait())
		assert.Equal(t, []string{"parent", "child"}, c.data())
	})
}

func TestAReaderResumesAfterTheLastRecordThatWasPulledAndAcknowledged(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		pull := func(records int) (payloads []string) {
			reader, err := a.consumer().Start(a.context())
			require.NoError(t, err)
			defer func() { assert.NoError(t, reader.Close(a.context())) }()
			for range records {
				r, err := reader.Next(a.context())
				require.NoError(t, err)
				payloads = append(payloads, string(r.Data))
				r.Ack()
			}
			return payloads
		}
		a.put(lowKey, "1", "2", "3", "4")

		assert.Equal(t, []string{"1", "2"}, pull(2))
		assert.Equal(t, []string{"3", "4"}, pull(2))
	})
}
