package main

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var lagFlags = map[string][]string{"with lag": nil, "without lag": {"--no-lag"}}

// offers returns the arguments of each command that status offers.
func (w *world) offers(flags ...string) (commands [][]string) {
	for _, problem := range w.status(flags...).Problems {
		if problem.Command != "" {
			commands = append(commands, strings.Fields(problem.Command)[1:])
		}
	}
	return commands
}

// stopOnBatch has a batch with a bad record fail as a whole.
func (w *world) stopOnBatch(options ...kinlease.Option) {
	w.put(0, "a1", "bad")
	require.ErrorIs(w.T, w.New("batches", options...).GoBatch(func(context.Context, []*kinlease.Record) error {
		return rig.ErrBoom
	}).Wait(time.Minute), rig.ErrBoom)
}

// stopBehindSlow has a bad record end the run while the handler of the record before it does not return.
func (w *world) stopBehindSlow(pause time.Duration) {
	_, err := w.Kinesis.PutToShard(rig.Stream, shard(0), kinesis.Record{Key: "other", Data: []byte("slow")})
	require.NoError(w.T, err)
	time.Sleep(pause)
	w.put(0, "bad")
	slow, _ := w.Blocking(func(r *kinlease.Record) bool { return string(r.Data) == "slow" })
	client := w.New("one", kinlease.WithKeyConcurrency(2), kinlease.WithDrainTimeout(time.Second))
	client.Go(func(ctx context.Context, r *kinlease.Record) error {
		_ = slow(ctx, r)
		return failBad(ctx, r)
	})
	require.ErrorIs(w.T, client.Wait(time.Minute), rig.ErrBoom)
}

// forgetHowItFailed leaves of shard 0's failure what the last release stores.
func (w *world) forgetHowItFailed() {
	lease := w.Lease(shard(0))
	w.dynamo("UpdateItem", row{
		"TableName": rig.LeasesTable, "Key": row{"app": row{"S": rig.App}, "id": row{"S": lease.String("id")}},
		"UpdateExpression":         "REMOVE #f.#arrival, #f.#batch",
		"ExpressionAttributeNames": row{"#f": "failure", "#arrival": "arrival", "#batch": "batch"},
	})
}

func TestNoWayPastARecordIsOfferedThatMayLoseASoundOne(t *testing.T) {
	type failure struct {
		arrange func(*world)
		advice  string
	}
	rig.Each(t, map[string]failure{
		"a batch":               {func(w *world) { w.stopOnBatch() }, "may be sound"},
		"a batch of a sink":     {func(w *world) { w.stopOnBatch(new(sink).option()) }, "may be sound"},
		"behind another record": {func(w *world) { w.stopBehindSlow(0) }, "Earlier records"},
		"a batch of a release": {func(w *world) {
			w.stopOnBatch()
			w.forgetHowItFailed()
		}, "may be sound"},
	}, func(t *testing.T, test failure) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			test.arrange(w)
			for _, flags := range lagFlags {
				assert.Empty(t, w.offers(flags...))
				text := strings.Join(w.status(flags...).Trouble, " ")
				assert.Contains(t, text, test.advice)
				assert.NotContains(t, text, "to pass over the record, store")
			}
		})
	})
}

func TestEverySkipThatIsOfferedWorks(t *testing.T) {
	whole := []kinlease.Option{kinlease.WithoutDeaggregation()}
	type setting struct {
		records []string
		options []kinlease.Option
		want    string
	}
	rig.Each(t, map[string]setting{
		"two in a row":      {records: []string{"bad1", "bad2", "a1"}, want: "a1"},
		"in an aggregate":   {records: []string{"bad1+bad2+a1"}, want: "a1"},
		"aggregates whole":  {[]string{"x+bad1", "bad2+y", "a1"}, whole, "a1"},
		"keys side by side": {[]string{"bad1", "bad2", "a1"}, []kinlease.Option{kinlease.WithKeyConcurrency(4)}, "a1"},
	}, func(t *testing.T, test setting) {
		rig.Each(t, lagFlags, func(t *testing.T, flags []string) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				w.put(0, test.records...)
				for range 2 {
					w.stopOnBad(test.options...)
					offers := w.offers(flags...)
					require.Len(t, offers, 1)
					res := execute(t.Context(), w.Config(operator), offers[0]...)
					require.Contains(t, res.stdout, "now past this record", res.stderr)
					assert.Empty(t, w.offers(flags...))
				}
				assertDelivered(t, w.consume(test.options...), test.want)
			})
		})
	})
}

func TestASkipIsOfferedOnceTheRecordsBeforeTheFailedOneAreGone(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.stopBehindSlow(2 * time.Hour)
		time.Sleep(23 * time.Hour)
		offers := w.offers()
		require.Len(t, offers, 1)
		res := execute(t.Context(), w.Config(operator), offers[0]...)
		assert.Contains(t, res.stdout, "now past this record", res.stderr)
		assert.Contains(t, unwrapped(res.stdout), "may have expired unread")
	})
}

func TestSkipOfAChildsFirstRecordFindsNoGapOnAnOldStream(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		client := w.Start("one", rig.SlowTimers(10*time.Minute)...)
		time.Sleep(26 * time.Hour)
		w.split(0)
		require.NoError(t, client.Stop())
		record := w.put(2, "bad")["bad"]
		assert.NotContains(t, w.ok(skipping(2, record)...), "expired")
	})
}

func TestAFailureClearsWhenItsRecordHasExpired(t *testing.T) {
	raise := func(w *world) { require.NoError(w.T, w.Kinesis.SetRetention(rig.Stream, 7*24*time.Hour)) }
	rig.Each(t, map[string]func(*world){
		"and no record follows":          func(*world) {},
		"and a newer record follows":     func(w *world) { w.put(0, "a2") },
		"before the retention is raised": raise,
	}, func(t *testing.T, then func(*world)) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			record := w.put(0, "a1", "bad")["bad"]
			w.stopOnBad()
			time.Sleep(23 * time.Hour)
			require.Len(t, w.offers(), 1)
			time.Sleep(2 * time.Hour)
			then(w)
			status := w.status()
			assert.Nil(t, status.Streams[0].Shards[0].Failure)
			assert.NotContains(t, codes(status), "record_failed")
			assert.Contains(t, codes(status), "possible_gap")
			assert.Empty(t, w.offers("--no-lag"))
			assert.Contains(t, w.ok(skipping(0, record)...), "has expired")
		})
	})
}

// oddly spoils the next few of the command's calls of one operation.
func (w *world) oddly(times int64, fault fake.Fault, operation string) (heal func()) {
	var seen atomic.Int64
	return w.Break(fault, func(c fake.Call) bool {
		return c.Caller == operator && c.Operation == operation && seen.Add(1) <= times
	})
}

func TestAnOddReplyCondemnsNoCheckpoint(t *testing.T) {
	invalid := rig.Refusal("InvalidArgumentException")
	rig.Each(t, map[string]func(*world) (heal func()){
		"an iterator is refused": func(w *world) func() { return w.oddly(1, invalid, "GetShardIterator") },
		"two are refused":        func(w *world) func() { return w.oddly(2, invalid, "GetShardIterator") },
		"a read is refused":      func(w *world) func() { return w.oddly(1, invalid, "GetRecords") },
		"a shard is not found": func(w *world) func() {
			return w.oddly(1, rig.Refusal("ResourceNotFoundException"), "GetShardIterator")
		},
		"a reply has no body": func(w *world) func() {
			return w.oddly(1, fake.Fault{Break: fake.EmptyBody}, "GetRecords")
		},
	}, func(t *testing.T, spoil func(*world) func()) {
		inWorld(t, 1, func(t *testing.T, w *world) {
			at := w.put(0, "a1", "a2", "bad", "a3")
			w.oldTable("old", "leaseKey", kclLease(0, at["a2"], 0))
			oddly := func(args ...string) string {
				defer spoil(w)()
				return unwrapped(w.ok(args...))
			}
			assert.NotContains(t, oddly(importFrom("kcl")...), "expired")
			assert.NotContains(t, oddly("reset", "--to-file", w.export(), "--leases-table", "copy"), "expired")
			w.stopOnBad()
			status := oddly("status")
			assert.Contains(t, status, "--record "+at["bad"])
			assert.NotContains(t, status, "expired")
			skip := oddly(skipping(0, at["bad"])...)
			assert.Contains(t, skip, "now past this record")
			assert.NotContains(t, skip, "expired")
			oddly("reset", "--shard", "0", "--to", "at:"+at["a3"], "--yes")
			w.consume()
			assert.Equal(t, []string{"bad", "a3"}, w.deliveredSince(0))
		})
	})
}
