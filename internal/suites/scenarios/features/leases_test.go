package features

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestASlowHandlerMovesNoShardAndNoLeadership(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		a, b := r.New("a").Go(taking(time.Minute)), r.New("b").Go(taking(time.Minute))
		r.Settle(2)
		putData(r, shard0, nil)
		putData(r, kinesis.ShardID(1), nil)
		from, leader := time.Now().Add(ms), a.Status().Leader
		for range 62 {
			time.Sleep(second)
			require.Equal(t, []bool{leader, !leader}, []bool{a.Status().Leader, b.Status().Leader})
		}
		assert.Len(t, r.Deliveries(), 2)
		assert.Empty(t, r.Moves(from))
		assert.Empty(t, append(a.Events("Error"), b.Events("Error")...))
	}, func(o *fake.Options) { o.Kinesis.NoQuotas = true })
}

func TestTakingAShardByForceWaitsTheMaxAgeAndOneCheck(t *testing.T) {
	type periods struct{ maxAge, check time.Duration }
	scenarios(t, 1, map[string]periods{"short check": {8 * second, 500 * ms}, "long check": {2 * second, 5 * second}},
		func(t *testing.T, r *rig.Rig, p periods) {
			opts := options{kinlease.WithClientRecordMaxAge(p.maxAge), kinlease.WithShardCheckFrequency(p.check)}
			beats := r.Calls(func(c fake.Result) bool {
				return c.Caller == "a" && c.Applied && c.Operation == "UpdateItem" && bytes.Contains(c.Body, []byte("beat"))
			})
			a := r.Start("a", opts...)
			awaitHolding(r, a, 1)
			b := r.Start("b", opts...)
			time.Sleep(p.maxAge + 2*p.check)
			require.Empty(t, append(a.Events("Released"), b.Events("Acquired")...))
			a.Kill()
			assert.LessOrEqual(t, awaitHolding(r, b, 1), p.maxAge+4*p.check)
			lastBeat := beats()[len(beats())-1].Time
			assert.GreaterOrEqual(t, b.Events("Acquired")[0].At.Sub(lastBeat), p.maxAge+p.check)
			assert.Greater(t, b.Status().Shards[0].LeaseEpoch, a.Events("Acquired")[0].LeaseEpoch)
		})
}

func TestADrainLongerThanTheMaxAgeKeepsTheLease(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		a := r.New("a", manual).Go(ackingAfter(3 * rig.MaxAge))
		awaitDeliveries(r, 3)
		b := r.Start("b")
		require.NoError(t, a.Stop())
		assert.WithinDuration(t, r.Deliveries()[0].At.Add(3*rig.MaxAge), a.Events("Released")[0].At, 10*ms, "the drain ends with the last ack")
		awaitHolding(r, b, 1)
		time.Sleep(second)
		assert.Empty(t, deliveredTo(r, "b"))
	})
}

func TestClientNamesNeedNotBeUnique(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(5, 200*ms)
		r.Start("twin")
		r.Start("twin")
		r.Settle(2)
		stop()
		assert.Zero(t, r.AwaitAll(5*second))
	})
}

func TestALostLeaseIsAnEvent(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var causes list[error]
		var dead deadLetters
		r.Put(2)
		a := r.New("a", dead.option(), kinlease.WithRetries(3, 0), kinlease.WithHooks(kinlease.Hooks{
			Draining: func(context.Context, kinlease.Event) error { t.Error("Draining ran without a lease"); return nil },
		})).Go(blocking(&causes))
		awaitDeliveries(r, 1)
		r.Start("b")
		heal := r.Break(silent, func(c fake.Call) bool { return c.Caller == "a" && c.Service == fake.DynamoDB })
		assert.LessOrEqual(t, r.Until(10*second, "the handler is told", func() bool { return causes.len() == 1 }), rig.MaxAge+10*ms)
		assert.False(t, a.Status().Joined)
		r.AwaitAll(10 * second)
		heal()
		r.Until(10*second, "a has joined again", func() bool { return a.Status().Joined })
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, causes.all())
		assert.Equal(t, []error{kinlease.ErrLeaseLost}, errorsOf(a, "Released"))
		assert.Equal(t, []int{0, 0, 1}, r.IDs())
		assert.Empty(t, dead.ids.all())
		assert.NoError(t, a.Stop())
	})
}

func TestARefusedCheckpointStopsThatShardOnly(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(10, 100*ms)
		c := r.Start("a")
		time.Sleep(2 * second)
		db, table := dynamodb.NewFromConfig(r.Config("")), aws.String("app-leases")
		rows, err := db.Scan(t.Context(), &dynamodb.ScanInput{TableName: table})
		require.NoError(t, err)
		for _, row := range rows.Items {
			if text, _ := json.Marshal(row); bytes.Contains(text, []byte(shard0)) && row["epoch"] != nil {
				row["epoch"] = &types.AttributeValueMemberN{Value: "7"}
				_, err = db.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: table, Item: row})
				require.NoError(t, err)
			}
		}
		from := time.Now()
		time.Sleep(10 * second)
		require.Equal(t, []error{kinlease.ErrLeaseLost}, errorsOf(c, "Released"))
		assert.Equal(t, map[string]int{shard0: 1}, r.Moves(from))
		assert.Less(t, r.Pauses(from)[kinesis.ShardID(1)], rig.Scan+20*ms)
		stop()
		r.AwaitAll(5 * second)
	})
}

func TestADrainThatTimesOutDuringARebalanceIsAnEvent(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		a := r.New("a", manual, kinlease.WithDrainTimeout(second)).Go(nil)
		r.AwaitAll(second)
		r.Start("b")
		r.Settle(2)
		time.Sleep(second)
		assert.True(t, a.Running())
		assert.Equal(t, []error{kinlease.ErrDrainTimeout}, errorsOf(a, "Released"))
		assert.ErrorIs(t, errors.Join(errorsOf(a, "Error")...), kinlease.ErrDrainTimeout)
		assert.NotEmpty(t, deliveredTo(r, "b"))
	})
}

func TestTheCommitFrequencyBoundsWhatACrashRepeats(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		stop := r.Produce(1, 50*ms)
		a := r.Start("a", kinlease.WithCommitFrequency(2*second))
		time.Sleep(7 * second)
		a.Kill()
		stop()
		killed, again := time.Now(), leftOver(r)
		for _, d := range r.Deliveries() {
			if d.Client == "a" && slices.Contains(again, rig.ID(d.Record)) {
				assert.Less(t, killed.Sub(d.At), 2*second+10*ms)
			}
		}
		r.AwaitAll(second)
	})
}

func TestManualAcksInAnyOrderStoreOnlyThePrefix(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		a := r.New("a", manual).Go(nil)
		r.AwaitAll(second)
		for _, id := range []int{9, 3, 1, 1, 7, 0, 2, 5, 0} {
			go r.Deliveries()[id].Ack()
		}
		time.Sleep(ms)
		r.Deliveries()[3].Fail(errBoom) // the first answer stands
		time.Sleep(2 * rig.Commit)
		require.True(t, a.Running())
		a.Kill()
		assert.Equal(t, span(4, 10), leftOver(r))
		r.Deliveries()[4].Ack()
		r.Deliveries()[6].Fail(errBoom)
	})
}

func TestAManualRecordsContextLastsUntilItIsAnswered(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		var contexts list[context.Context]
		r.Put(2)
		c := r.New("a", manual, kinlease.WithDrainTimeout(2*second)).Go(func(ctx context.Context, _ *kinlease.Record) error {
			contexts.add(ctx)
			return nil
		})
		r.AwaitAll(second)
		r.Deliveries()[0].Ack()
		time.AfterFunc(second, func() { assert.NoError(t, contexts.all()[1].Err(), "a stop does not cancel it") })
		require.ErrorIs(t, c.Stop(), kinlease.ErrDrainTimeout)
		assert.ErrorIs(t, context.Cause(contexts.all()[1]), kinlease.ErrDrainTimeout)
	})
}

func TestAckDoesNothingInAutomaticMode(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		c := r.New("a").Go(func(_ context.Context, record *kinlease.Record) error { record.Ack(); return errBoom })
		require.ErrorIs(t, c.Wait(second), errBoom)
		assert.Equal(t, []int{0}, leftOver(r))
	})
}

func TestChildrenWaitForTheirParentsLastAck(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(20)
		c := r.New("a", with(opts, manual)...).Go(nil)
		r.AwaitAll(5 * second)
		_, err := r.Kinesis.Merge(rig.Stream, shard0, kinesis.ShardID(1))
		require.NoError(t, err)
		r.Put(5)
		for _, d := range r.Deliveries()[1:] {
			d.Ack()
		}
		time.Sleep(3 * second)
		require.Len(t, r.Deliveries(), 20)
		r.Deliveries()[0].Ack()
		assert.Zero(t, r.AwaitAll(1500*ms))
		assert.Equal(t, []error{kinlease.ErrShardEnded, kinlease.ErrShardEnded}, errorsOf(c, "Released"))
		for _, d := range r.Deliveries() {
			d.Ack()
		}
	})
}
