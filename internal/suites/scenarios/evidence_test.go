package scenarios

import (
	"context"
	"fmt"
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

func answering(answers kinesis.Answers) func(*fake.Options) {
	return func(o *fake.Options) { o.Kinesis.Answers = answers }
}

func TestAStopIsNotReachedOnEventsThatWaitedInABuffer(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		stop := time.Now().Add(20 * time.Second)
		c := r.New("a", rig.FanOut, stopAt(stop)).Go(rig.Taking(100 * time.Millisecond))
		time.Sleep(2 * time.Second)
		for range 400 {
			r.Put(1)
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(time.Until(stop) - time.Second)
		r.Put(3)
		require.NoError(t, c.Wait(time.Minute))
		assert.Len(t, r.IDs(), 403)
	}, func(o *fake.Options) { o.ReadAhead = 512 << 10 })
}

func TestAStopWaitsForRecordsThatShowUpLate(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a", stopAt(time.Now().Add(5*time.Second)))
		time.Sleep(5*time.Second - time.Millisecond)
		r.Put(1)
		require.NoError(t, c.Wait(30*time.Second))
		assert.Equal(t, []int{0}, r.IDs())
	}, answering(kinesis.Answers{LateBy: 2900 * time.Millisecond}))
}

func TestABackfillEndsBesideAClientThatHoldsItsIdleShard(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.AwaitHolding(r.Start("endless"), 1)
		time.Sleep(10 * time.Second)
		assert.NoError(t, r.Start("bounded", stopAtLatest).Wait(30*time.Second))
	})
}

func TestABackfillOnANewLeaseTableReadsEveryGenerationAgain(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		r.Split(rig.Shard0)
		r.Put(10)
		time.Sleep(10 * time.Second)
		stop := stopAt(time.Now().Add(-5 * time.Second))
		require.NoError(t, r.Start("a", stop).Wait(10*time.Second))
		require.NoError(t, r.Start("b", stop, kinlease.WithTables(rig.ClientsTable, "other-leases")).Wait(10*time.Second))
		assert.ElementsMatch(t, rig.Span(0, 20), r.DeliveredTo("b"))
	})
}

func TestAParentThatTheFirstListingsHideIsReadAndReported(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		r.Split(rig.Shard0)
		r.Put(10)
		r.Kinesis.AlterListings(func(_ string, shards []kinesis.Shard) []kinesis.Shard {
			shards[1].Parents, shards[2].Parents = nil, nil
			return shards[1:]
		})
		r.Start("a")
		time.Sleep(3 * time.Second)
		r.Kinesis.AlterListings(nil)
		r.AwaitDeliveries(30, 10*time.Second)
		assert.ElementsMatch(t, rig.Span(10, 20), r.IDs()[20:], "the children are read again, after their parent")
		assert.NotEmpty(t, r.ErrorsContaining("although its descendants have been read"))
	})
}

func TestAReshardIsFollowedWhateverKinesisAnswers(t *testing.T) {
	rig.Each(t, map[string]kinesis.Answers{
		"no children":                     {NoChildren: true},
		"no children, and empty replies":  {NoChildren: true, EmptySpan: 2 * time.Second},
		"children named early":            {EarlyChildren: true},
		"a continuation is refused":       {ClosedContinuation: kinesis.ContinuationInvalid},
		"a continuation ends in silence":  {ClosedContinuation: kinesis.ContinuationEndsBare},
		"a token that finds no stream":    {TokenFindsNoStream: true},
		"a first byte that takes seconds": {FirstByteDelay: 7 * time.Second},
		"the present is refused":          {TimestampMargin: 4 * time.Second},
	}, func(t *testing.T, answers kinesis.Answers) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			c := r.Start("a", fromLatest)
			r.Put(5)
			r.AwaitAll(30 * time.Second)
			time.Sleep(6 * time.Second)
			c.Pause()
			time.Sleep(6 * time.Second)
			r.Split(rig.Shard0)
			c.Resume()
			r.Put(10)
			r.AwaitExactlyOnce(30 * time.Second)
		}, answering(answers), func(o *fake.Options) { o.Kinesis.PageShards = 2 })
	})
}

func TestTheChildrenOfAParentThatHasExpiredAreReadWhateverKinesisAnswers(t *testing.T) {
	rig.Each(t, map[string]kinesis.ExpiredShardAnswer{"an iterator": kinesis.ExpiredEndsAtOnce, "invalid": kinesis.ExpiredInvalid},
		func(t *testing.T, answer kinesis.ExpiredShardAnswer) {
			rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Split(rig.Shard0)
				time.Sleep(48 * time.Hour)
				r.Put(10)
				r.Start("a")
				r.AwaitExactlyOnce(25 * time.Second)
				assert.Empty(t, r.Gaps())
			}, answering(kinesis.Answers{ExpiredShard: answer}))
		})
}

func TestAStartJustAfterAShardClosedNeedsNoIteratorForIt(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "before the start")
		r.Split(rig.Shard0)
		time.Sleep(20 * time.Second)
		r.Start("a", fromLatest)
		r.Put(5)
		r.AwaitExactlyOnce(5 * time.Second)
		assert.Len(t, r.Deliveries(), 5)
	}, answering(kinesis.Answers{NoIteratorPastEnd: true}))
}

// Each new iterator must be from before the start, and so brings the same record again.
func TestRecordsFromBeforeTheStartDoNotHideAShardsEnd(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.PutTo(rig.Shard0, "before the start")
		r.Split(rig.Shard0)
		time.Sleep(20 * time.Second)
		r.Start("a", fromLatest)
		r.Put(5)
		r.AwaitExactlyOnce(15 * time.Second)
	}, answering(kinesis.Answers{NoIteratorPastEnd: true, NoChildren: true}))
}

// editLease sets attributes of a shard's lease as an operator might, and removes those set to "".
func editLease(r *rig.Rig, shard string, attributes map[string]string) {
	for name := range attributes {
		update := `"REMOVE #a"`
		if attributes[name] != "" {
			update = fmt.Sprintf(`"SET #a = :v", "ExpressionAttributeValues": {":v": {"S": %q}}`, attributes[name])
		}
		reply := r.DB.Handle("UpdateItem", fmt.Appendf(nil,
			`{"TableName": %q, "Key": {"app": {"S": %q}, "id": {"S": %q}}, "ExpressionAttributeNames": {"#a": %q}, "UpdateExpression": %s}`,
			rig.LeasesTable, rig.App, r.Lease(shard).String("id"), name, update), false)
		require.Equal(r.T, 200, reply.Status, string(reply.Body))
	}
}

func TestAnUndatedCheckpointThatHasExpiredIsAGap(t *testing.T) {
	rig.Each(t, map[string]kinesis.Answers{"accepted": {}, "refused": {RefuseTrimmed: true}, "starved": {StarveTrimmed: true}},
		func(t *testing.T, answers kinesis.Answers) {
			rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
				r.PutTo(rig.Shard0, "read")
				a := r.Start("a")
				r.AwaitDeliveries(1, 3*time.Second)
				require.NoError(t, a.Stop())
				editLease(r, rig.Shard0, map[string]string{"arrival": "", "read_until": ""})
				time.Sleep(25 * time.Hour)
				r.PutTo(rig.Shard0, "new")
				r.Start("b")
				r.AwaitDeliveries(2, 30*time.Second)
				assert.NotEmpty(t, r.Gaps())
			}, answering(answers))
		})
}

func TestAnotherShardsCheckpointIsAStallThatSkipsNothing(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		a := r.Start("a")
		r.AwaitAll(3 * time.Second)
		require.NoError(t, a.Stop())
		foreign := r.Lease(rig.Shard1).String("sequence")
		editLease(r, rig.Shard0, map[string]string{"sequence": foreign})
		r.Put(20)
		r.Start("b")
		assert.Equal(t, rig.Shard0, awaitStall(r).ShardID)
		assert.NotEmpty(t, r.ErrorsContaining("kinlease reset"))
		assert.Equal(t, foreign, r.Lease(rig.Shard0).String("sequence"))
	})
}

func TestRecordsThatExpireDuringAPauseAreAGap(t *testing.T) {
	rig.Each(t, map[string]int{"before the first read": 0, "after a read": 1}, func(t *testing.T, read int) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(read)
			c := r.New("a", rig.SlowTimers(time.Minute)...)
			if read > 0 {
				c.Go(nil)
				r.AwaitAll(time.Second)
				c.Pause()
			} else {
				c.Pause()
				c.Go(nil)
			}
			time.Sleep(2 * time.Minute)
			r.Put(1)
			time.Sleep(61 * time.Minute)
			c.Resume()
			r.Until(2*time.Minute, "a gap is reported", func() bool { return len(r.Gaps()) > 0 })
		}, func(o *fake.Options) { o.Kinesis.Retention = time.Hour })
	})
}

func TestAShardThatWasNeverReadAndHasLostRecordsIsAGap(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a", kinlease.WithMaxShards(1))
		r.AwaitHolding(a, 1)
		require.NoError(t, a.Stop())
		r.PutTo(rig.Shard1, "expires")
		time.Sleep(25 * time.Hour)
		r.Start("b")
		time.Sleep(2 * time.Second)
		assert.Contains(t, strings.Join(r.Gaps(), "\n"), rig.Shard1+` of stream "orders" is unread from 2000-01-01T00:00:00Z on`)
	})
}

func TestARecreatedStreamIsReportedThoughItsRowsWriteGoesUnanswered(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		r.AwaitHolding(a, 1)
		require.NoError(t, a.Stop())
		require.NoError(t, r.Kinesis.DeleteStream(rig.Stream))
		require.NoError(t, r.Kinesis.CreateStream(rig.Stream, 1))
		heal := r.Break(fake.Fault{Break: fake.ReplyReset}, rig.Calling("stream"))
		r.Start("b")
		time.Sleep(2 * time.Second)
		heal()
		r.Settle(1)
		assert.NotEmpty(t, r.Gaps())
	})
}

func TestAnIdleShardResumesNearItsTipAndMissesNoLateRecord(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		time.Sleep(12 * time.Hour)
		a := r.Start("a", kinlease.WithImmediateRescan())
		time.Sleep(40 * time.Second)
		require.Equal(t, []int{0}, r.IDs())
		r.Put(1) // it cannot be read until long after the handover
		time.Sleep(10 * time.Second)
		require.NoError(t, a.Stop())
		crossed := r.Calls(func(c fake.Result) bool { return rig.IsFetch(c.Call) && c.Lag > time.Minute })
		r.Start("b", rig.SlowScans()...)
		r.AwaitExactlyOnce(6 * time.Minute)
		assert.Less(t, len(crossed()), 5, "replies on the way to the tip")
	}, answering(kinesis.Answers{EmptySpan: 5 * time.Minute, LateBy: 5 * time.Minute}))
}

func TestAResumePointIsVoidOnceTheCheckpointHasBeenMoved(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		time.Sleep(time.Hour)
		a := r.Start("a")
		time.Sleep(2 * time.Second)
		require.NoError(t, a.Stop())
		require.NotEmpty(t, r.Lease(rig.Shard0).String("resume_at"))
		editLease(r, rig.Shard0, map[string]string{"sequence": r.Records(rig.Shard0)[0].Sequence})
		assert.Equal(t, []int{1, 2}, r.RunSuccessor())
	})
}

func TestAFanOutConsumerThatIsNotFoundForAWhileRewindsNothing(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		r.Start("a", rig.FanOut)
		r.AwaitAll(5 * time.Second)
		fromOldest := r.CallsMatching(func(c fake.Call) bool { return c.Operation == "SubscribeToShard" && rig.Mentions(c, "TRIM_HORIZON") })
		heal := r.Break(rig.Refusal("ResourceNotFoundException"), rig.IsFetch)
		time.Sleep(12 * time.Second)
		heal()
		r.Put(1)
		r.AwaitExactlyOnce(10 * time.Second)
		assert.Empty(t, fromOldest())
	})
}

func TestAStreamThatIgnoresKeysIsReportedOnce(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, r.Kinesis.SetDistribution(rig.Stream, "AUTO"))
		var handled atomic.Int64
		r.Put(1)
		r.New("a", rig.SlowScans()...).Go(func(context.Context, *kinlease.Record) error { handled.Add(1); return nil })
		time.Sleep(3 * time.Minute)
		assert.Len(t, r.ErrorsContaining("without regard to their partition keys"), 1)
		assert.EqualValues(t, 1, handled.Load())
	})
}
