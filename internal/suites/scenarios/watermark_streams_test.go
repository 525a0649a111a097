package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const secondStream = "refunds"

func TestEachStreamHasItsOwnWatermark(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.CreateStream(secondStream, 2))
		h, unblock := r.Blocking(func(record *kinlease.Record) bool { return record.Stream == rig.Stream })
		fleet := r.StartFleet(2, 4, newAudit(r, secondStream).after(h), kinlease.WithStreams(secondStream))
		awaitWatermarks(r, longestTrail)
		r.Put(1)
		r.PutKeyed(secondStream, "key", 1)
		assertHeldAt(r, r.Now())
		awaitWatermarksOf(r, secondStream, longestTrail, fleet...)
		unblock()
		awaitWatermarks(r, longestTrail)
	})
}

func TestTheWatermarkComesAndGoesWithItsStream(t *testing.T) {
	rig.Each(t, rig.Roles, func(t *testing.T, role int) {
		rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
			require.NoError(t, r.Kinesis.CreateStream(secondStream, 2))
			h, unblock := r.Blocking(func(record *kinlease.Record) bool { return record.Stream == secondStream })
			fleet := r.StartFleet(2, 2, newAudit(r).after(h))
			c, other := fleet[role], fleet[1-role]
			require.NoError(t, c.AddStream(t.Context(), secondStream))
			awaitWatermarksOf(r, secondStream, longestTrail, c)
			assert.Zero(t, other.Watermark(secondStream))

			require.NoError(t, c.RemoveStream(t.Context(), secondStream))
			assert.Zero(t, c.Watermark(secondStream))
			r.PutKeyed(secondStream, "key", 0)
			put := r.Now()
			time.Sleep(time.Minute)
			require.NoError(t, c.AddStream(t.Context(), secondStream))
			time.Sleep(time.Minute)
			assert.WithinRange(t, c.Watermark(secondStream), put.Add(-longestTrail), put)
			unblock()
			awaitWatermarksOf(r, secondStream, longestTrail, c)
		})
	})
}

// The new stream has a shard that the old one lacked, which no reader of the old one can notice.
func TestTheWatermarkGoesOnInARecreatedStream(t *testing.T) {
	rig.Each(t, map[string]time.Duration{"at once": 0, "later": time.Minute}, func(t *testing.T, absent time.Duration) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			h, unblock := r.Blocking(rig.AnyRecord)
			r.StartFleet(2, 1, newAudit(r).after(h))
			awaitWatermarks(r, longestTrail)
			require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
			time.Sleep(absent)
			require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 2))
			r.PutTo(rig.Shard1, "new")
			assertHeldAt(r, r.Now())
			unblock()
			awaitWatermarks(r, longestTrail)
		})
	})
}
