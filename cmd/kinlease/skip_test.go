package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func skipping(shardNumber int, record string, more ...string) []string {
	return append([]string{"skip", "--shard", fmt.Sprint(shardNumber), "--record", record, "--yes"}, more...)
}

func TestSkipPassesOverExactlyOneRecord(t *testing.T) {
	for name, test := range map[string]struct {
		records     []string
		index, want string
	}{
		"between two":           {[]string{"a1", "bad", "a2"}, "", "a2"},
		"the first":             {[]string{"bad", "a1"}, "", "a1"},
		"the last":              {[]string{"a1", "bad"}, "/0", ""},
		"first in an aggregate": {[]string{"a1+a2", "bad+a3", "a4"}, "", "a3 a4"},
		"inside an aggregate":   {[]string{"a1+bad+a2", "a3"}, "/1", "a2 a3"},
		"last in an aggregate":  {[]string{"a1+a2+bad", "a3"}, "/2", "a3"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				var record string
				for data, sequence := range w.put(0, test.records...) {
					if strings.Contains(data, "bad") {
						record = sequence + test.index
					}
				}
				w.stopOnBad(kinlease.WithStoredErrorText())
				before := w.DB.Dump()
				plan := w.ok(skipping(0, record, "--yes=false")...)
				assertFits(t, plan)
				assert.Contains(t, unwrapped(plan), "boom")
				assert.Equal(t, before, w.DB.Dump())

				assert.Contains(t, w.ok(skipping(0, record)...), "now past this record")
				assert.NotContains(t, string(w.DB.Dump()), "boom")
				after := w.DB.Dump()
				assert.Contains(t, w.ok(skipping(0, record)...), "nothing to change")
				assert.Equal(t, after, w.DB.Dump())
				assert.Equal(t, test.want, strings.Join(w.consume(), " "))
				assert.Contains(t, w.ok(skipping(0, record)...), "nothing to change")
			})
		})
	}
}

func TestSkipRefusesToTakeAnotherRecordAlong(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		lower := w.put(0, "a1")["a1"]
		at := w.put(1, "b1+bad+b2+b3", "b4")
		aggregate := at["b1+bad+b2+b3"]
		w.ok("create-tables")
		w.refused("has never read", skipping(1, aggregate)...)
		w.stopOnBad()
		w.refused("record "+aggregate+"/1 comes before it", skipping(1, aggregate+"/2")...)
		w.refused("record "+aggregate+"/1 comes before it", skipping(1, at["b4"])...)
		w.refused("unpacks aggregates", skipping(1, aggregate, "--whole")...)
		w.refused("the last index", skipping(1, aggregate+"/4")...)
		w.refused("from another shard", skipping(1, lower)...)
		w.refused("from another shard", skipping(0, at["b4"])...)
		w.refused("has no shard", skipping(7, lower)...)
	})
}

func TestSkipGoesByTheStartPosition(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		early := w.put(0, "early")["early"]
		start := kinlease.WithStartPosition(kinlease.AtTime(w.Now()))
		time.Sleep(time.Hour) // which takes many empty replies to cross
		at := w.put(0, "bad", "a1")
		w.stopOnBad(start)
		assert.Contains(t, w.ok(skipping(0, early)...), "nothing to change")
		w.refused("comes before it", skipping(0, at["a1"])...)
		w.ok(skipping(0, at["bad"])...)
		assertDelivered(t, w.consume(), "a1")
	}, func(o *fake.Options) { o.Kinesis.EmptySpan = 3 * time.Minute })
}

func TestSkipOfAnAggregateThatIsNotUnpacked(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		whole := kinlease.WithoutDeaggregation()
		at := w.put(0, "x+bad+y", "z+bad", "bad+z", "a1")
		w.stopOnBad(whole)
		assert.Contains(t, unwrapped(w.ok(skipping(0, at["x+bad+y"])...)), "all of them are passed over")

		// Without a stored failure, only the flag can tell.
		assert.Contains(t, unwrapped(w.ok(skipping(0, at["z+bad"])...)), "add --whole")
		w.stopOnBad(whole)
		assert.Contains(t, w.ok(skipping(0, at["z+bad"])...), "now past")
		assert.Contains(t, w.ok(skipping(0, at["bad+z"], "--whole")...), "now past")
		assert.Contains(t, w.ok(skipping(0, at["bad+z"], "--whole")...), "nothing to change")
		assertDelivered(t, w.consume(whole), "a1")
	})
}

func TestSkipOfAParentsLastRecordLetsItsChildrenBeRead(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		record := w.put(0, "bad")["bad"]
		w.split(0)
		w.put(1, "b1")
		w.stopOnBad()
		w.ok(skipping(0, record)...)
		assertDelivered(t, w.consume(), "b1")
	})
}

func TestSkipInACrashLoopThatNeverFreesTheLease(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		record := w.put(0, "bad", "a1")["bad"]
		hang, _ := w.Blocking(func(r *kinlease.Record) bool { return string(r.Data) == "bad" })
		crashed := w.New("crashed").Go(hang)
		w.Settle(1)
		time.Sleep(time.Second)
		crashed.Kill()
		w.New("next").Go(hang)
		assert.Contains(t, unwrapped(w.ok(skipping(0, record)...)), `Client "crashed" has the lease`)
		time.Sleep(rig.Takeover + time.Second)
		assert.Equal(t, []string{"bad", "a1"}, w.deliveredSince(0))
	})
}

func TestSkipFencesAnOwnerAndLetsNobodyElseIn(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		record := w.put(0, "bad", "a1")["bad"]
		hang, unblock := w.Blocking(rig.AnyRecord)
		owner := w.New("owner").Go(func(ctx context.Context, r *kinlease.Record) error { _ = hang(ctx, r); return rig.ErrBoom })
		w.Settle(1)
		w.Start("successor")
		time.Sleep(2 * time.Second)
		w.Background(func(ctx context.Context) { _ = owner.Shutdown(ctx) })
		time.Sleep(2 * time.Second) // the successor now watches the lease
		w.ok(skipping(0, record)...)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"bad"}, w.deliveredSince(0), "the owner's handler is still running")

		unblock() // its release carries the checkpoint from before the skip
		time.Sleep(10 * time.Second)
		assert.Equal(t, []string{"bad", "a1"}, w.deliveredSince(0))
	})
}

func TestSkipNeverMovesBackACheckpointThatLandsMeanwhile(t *testing.T) {
	for name, claimsFirst := range map[string]bool{"in a new epoch": false, "in the same epoch": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				at := w.put(0, "bad", "a1")
				w.stopOnBad()
				hang, unblock := w.Blocking(rig.AnyRecord)
				start := sync.OnceFunc(func() { w.New("mended").Go(hang) })
				if claimsFirst {
					start()
					w.Settle(1)
				}
				var delayed atomic.Bool
				w.Inject(func(c fake.Call) fake.Fault {
					if !isWrite(c) || delayed.Swap(true) {
						return fake.Fault{}
					}
					start()
					unblock()
					return fake.Fault{Delay: 2500 * time.Millisecond}
				})
				w.ok(skipping(0, at["bad"])...)
				assert.Equal(t, at["a1"], w.Lease(shard(0)).String("sequence"))
			})
		})
	}
}

func TestSkipSettlesALostReply(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		record := w.put(0, "bad", "a1")["bad"]
		w.stopOnBad()
		var lost atomic.Bool
		w.Break(fake.Fault{Break: fake.ReplyReset}, func(c fake.Call) bool { return isWrite(c) && !lost.Swap(true) })
		w.ok(skipping(0, record)...)
		assertDelivered(t, w.consume(), "a1")
	})
}

func TestSkipOfAParkedShardPausesNoOther(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		record := w.put(0, "a1", "bad", "a2")["bad"]
		client := w.New("one", kinlease.WithParking()).Go(failBad)
		time.Sleep(2 * time.Minute)
		status := w.status("--max-lag", "1 hour")
		assert.EqualValues(t, "parked", status.Streams[0].Shards[0].State)
		assert.Contains(t, codes(status), "parked")
		assert.NotContains(t, codes(status), "unowned")

		from := len(w.Deliveries())
		writes := w.Calls(func(r fake.Result) bool { return isWrite(r.Call) })
		w.ok(skipping(0, record)...)
		assert.Len(t, writes(), 1)
		w.put(1, "b1")
		time.Sleep(40 * time.Second)
		assertDelivered(t, w.deliveredSince(from), "a2", "b1")
		for _, released := range client.Events("Released") {
			assert.Equal(t, shard(0), released.ShardID)
		}
		assert.Zero(t, w.run("status", "--check").code)
	})
}

func TestSkipLeavesASinksPositionToTheSink(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		record := w.put(0, "bad")["bad"]
		w.stopOnBad(kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) { return e.Checkpoint, nil }))
		w.refused("sink keeps the position", skipping(0, record)...)
		status := w.ok("status")
		require.Contains(t, unwrapped(status), "sink keeps the position")
		assert.NotContains(t, status, "kinlease skip")
	})
}
