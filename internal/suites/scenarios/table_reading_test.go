package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/streams"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func tableAnswers(answers streams.Answers) func(*fake.Options) {
	return func(o *fake.Options) { o.Streams.Answers = answers }
}

// atDefaults starts a client of the table that has none of the Rig's settings.
func atDefaults(r *rig.Rig, name string, options ...kinlease.Option) *rig.Client {
	return r.NewOf(rig.App, rig.TableStream, name, options...).Go(nil)
}

var oddTables = map[string]streams.Answers{
	"as documented":      {},
	"odd listings":       {OpenAfterClose: time.Minute, ChildDelay: 5 * time.Second, SiblingDelay: 5 * time.Second},
	"odd pages":          {EmptyPages: 3, SeparateEnd: true, LateBy: 2 * time.Second, FractionalTimes: true},
	"odd ids and orders": {OpaqueIDs: true, SequenceWidth: 40, SequencesRestart: true, IgnoreFilter: true},
}

func TestATablesItemsKeepTheirOrderThroughRolloversSplitsAndADeploy(t *testing.T) {
	rig.Each(t, oddTables, func(t *testing.T, answers streams.Answers) {
		rig.TableScenario(t, 3, func(t *testing.T, r *rig.Rig) {
			fleet := r.StartFleet(2, 3, nil)
			stop := r.Produce(40, 100*time.Millisecond)
			for round := range 3 {
				time.Sleep(4 * time.Second)
				r.RollAll()
				_, err := r.Streams.Split(rig.Table, r.OpenTableShards()[round])
				require.NoError(t, err)
			}
			r.Start("c")
			fleet[0].MustShutdown()
			time.Sleep(4 * time.Second)
			stop()
			r.AwaitExactlyOnce(2 * time.Minute)
			assert.Empty(t, r.Events("Error"))
		}, tableAnswers(answers))
	})
}

func TestEveryFormNamesTheTablesStream(t *testing.T) {
	forms := map[string]func(streamARN string) string{
		"name":       func(string) string { return rig.TableStream },
		"table ARN":  func(string) string { return rig.TableARN },
		"stream ARN": func(arn string) string { return arn },
	}
	rig.Each(t, forms, func(t *testing.T, form func(string) string) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			arn, _ := r.Streams.Latest(rig.Table)
			time.Sleep(1700 * time.Millisecond)
			r.Put(1)
			c := r.NewOf(rig.App, form(arn), "a").Go(nil)
			r.AwaitAll(5 * time.Second)

			got := r.Deliveries()[0]
			assert.Equal(t, rig.TableStream, got.Stream)
			assert.Equal(t, `{"id":{"S":"key-0"}}`, got.PartitionKey)
			assert.Equal(t, time.Date(2000, 1, 1, 0, 0, 1, 0, time.UTC), got.ArrivalTime)
			var event struct{ EventName, EventSourceARN string }
			require.NoError(t, json.Unmarshal(got.Data, &event))
			assert.Equal(t, []string{"INSERT", arn}, []string{event.EventName, event.EventSourceARN})
			r.Until(time.Minute, "there is a watermark", func() bool { return !c.Watermark(form(arn)).IsZero() })
		})
	})
}

func TestWhatATableCannotDoIsRefusedWithTheReason(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		_, err := kinlease.New(rig.App, rig.TableStream, rig.FanOut)
		assert.ErrorContains(t, err, "has no enhanced fan-out")
		c := r.NewOf(rig.App, rig.Stream, "a", rig.FanOut)
		assert.ErrorContains(t, c.AddStream(t.Context(), rig.TableARN), "has no enhanced fan-out")
		for _, typed := range []string{"DynamoDB:products", "dynamodb://products", "dynamodb: products", "dynamodb:",
			"dynamodb:" + rig.TableARN, rig.TableARN + "/index/by-name", "ddb:products"} {
			_, err = kinlease.New(rig.App, typed)
			assert.ErrorContains(t, err, "give dynamodb:TABLE", typed)
		}

		err = r.NewOf(rig.App, "dynamodb:prodcts", "b").Go(nil).Wait(time.Second)
		assert.ErrorContains(t, err, "check the table's name")
		require.NoError(t, r.TurnStreamOff(rig.Table))
		time.Sleep(25 * time.Hour)
		assert.ErrorContains(t, atDefaults(r, "c").Wait(time.Second), "turn it on")
	}, tableAnswers(streams.Answers{ForgetsStream: true}))
}

func TestATableIsReadBesideAKinesisStreamInEveryWay(t *testing.T) {
	ways := map[string]func(*rig.Rig, ...kinlease.Option) *rig.Client{
		"pulled":  func(r *rig.Rig, o ...kinlease.Option) *rig.Client { return r.New("a", o...).GoPull(nil) },
		"batches": func(r *rig.Rig, o ...kinlease.Option) *rig.Client { return r.New("a", o...).GoBatch(nil) },
		"by key": func(r *rig.Rig, o ...kinlease.Option) *rig.Client {
			return r.Start("a", append(o, kinlease.WithKeyConcurrency(8))...)
		},
		"in a tiny budget": func(r *rig.Rig, o ...kinlease.Option) *rig.Client {
			return r.Start("a", append(o, kinlease.WithMaxBufferedBytes(64<<10))...)
		},
	}
	rig.Each(t, ways, func(t *testing.T, start func(*rig.Rig, ...kinlease.Option) *rig.Client) {
		rig.TableScenario(t, 2, func(t *testing.T, r *rig.Rig) {
			r.Put(1500)
			r.RollAll()
			r.Put(1500)
			r.Source = rig.Stream
			c := start(r)
			require.NoError(t, c.AddStream(t.Context(), rig.TableStream))
			r.Put(100)
			r.AwaitExactlyOnce(time.Minute)
			require.NoError(t, c.RemoveStream(t.Context(), rig.TableARN))
			assert.Equal(t, 1, c.Holds())
		})
	})
}

func TestLargeChangesStayWithinTheBudget(t *testing.T) {
	const budget, size = 4 << 20, 300 << 10
	rig.TableScenario(t, 8, func(t *testing.T, r *rig.Rig) {
		for i := range 100 {
			_, _, err := r.Streams.Append(rig.Table, rig.Change(fmt.Sprint(i), i, size))
			require.NoError(t, err)
		}
		c := r.New("a", kinlease.WithMaxBufferedBytes(budget))
		c.Go(func(context.Context, *kinlease.Record) error {
			assert.LessOrEqual(t, c.Status().BufferedBytes, int64(budget))
			assert.GreaterOrEqual(t, c.Status().BufferedBytes, int64(size))
			time.Sleep(200 * time.Millisecond)
			return nil
		})
		r.AwaitDeliveries(100, time.Minute)
		assert.ElementsMatch(t, rig.Span(0, 100), r.IDs())
	})
}

func TestLatestOnATableIsDurable(t *testing.T) {
	answers := map[string]streams.TimestampAnswer{
		"works": streams.TimestampsWork, "invalid": streams.TimestampsInvalid, "fails": streams.TimestampsFail,
		"invalid past the end": streams.PastEndInvalid, "no iterator past the end": streams.PastEndNoIterator,
	}
	rig.Each(t, answers, func(t *testing.T, answer streams.TimestampAnswer) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(5)
			r.RollAll()
			r.Put(5)
			time.Sleep(time.Hour + 300*time.Millisecond)
			latest := kinlease.WithStartPosition(kinlease.Latest())
			c := r.Start("a", latest)
			r.Until(time.Second, "it has joined", func() bool { return c.Status().Leader })
			require.NoError(t, c.Stop())
			r.Put(1) // within the second of the start
			time.Sleep(time.Hour)
			r.RollAll()
			r.Put(1)

			r.Start("b", latest)
			time.Sleep(20 * time.Second)
			assert.Equal(t, []int{10, 11}, r.IDs())
			assert.Empty(t, r.Events("Error"))
		}, tableAnswers(streams.Answers{Timestamps: answer}))
	})
}

func TestAStartTimeOnATableIsRoundedDown(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		time.Sleep(10*time.Second + 500*time.Millisecond)
		start := time.Now()
		r.Put(1)
		time.Sleep(time.Minute)
		r.Start("a", kinlease.WithStartPosition(kinlease.AtTime(start)))
		time.Sleep(5 * time.Second)
		assert.Equal(t, []int{1}, r.IDs())
	})
}

// bareOnce answers the first GetRecords as if the shard had ended.
type bareOnce struct {
	aws.HTTPClient
	done atomic.Bool
}

func (b *bareOnce) Do(request *http.Request) (*http.Response, error) {
	response, err := b.HTTPClient.Do(request)
	if err == nil && strings.HasSuffix(request.Header.Get("X-Amz-Target"), "GetRecords") && !b.done.Swap(true) {
		response.Body = io.NopCloser(strings.NewReader(`{"Records":[]}`))
		response.ContentLength = -1
	}
	return response, err
}

func TestOneReplyWithoutAnIteratorDoesNotFinishAnOpenShard(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		cfg := r.Config("a")
		cfg.HTTPClient = &bareOnce{HTTPClient: cfg.HTTPClient}
		r.Start("a", kinlease.WithAWSConfig(cfg))
		time.Sleep(5 * time.Second)
		r.Put(3)
		r.AwaitExactlyOnce(5 * time.Second)
	})
}

func TestATablesSinkIsGivenWhatItLostBeforeRollovers(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		kept := 3 // the sink has only the records before this one
		locate := kinlease.WithSinkCheckpoints(func(_ context.Context, e kinlease.Event,
		) (at kinlease.Checkpoint, _ error) {
			for _, d := range r.DeliveredFrom(e.ShardID) {
				if d.Client == "b" || r.Clients()[0].Running() || rig.ID(d.Record) < kept {
					at = d.Checkpoint()
				}
			}
			return at, nil
		})
		c := r.Start("a", locate)
		for _, records := range []int{5, 0, 5} {
			r.Put(records)
			time.Sleep(5 * time.Second)
			r.RollAll()
		}
		r.AwaitExactlyOnce(10 * time.Second)
		time.Sleep(5 * time.Second)
		require.NoError(t, c.Stop())

		r.Start("b", locate)
		time.Sleep(30 * time.Second)
		assert.Equal(t, rig.Span(kept, 10), r.DeliveredTo("b"))
		assert.Empty(t, r.Gaps())
	})
}

func TestAPositionOfAnotherShardLosesNoChange(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		foreign, err := kinlease.ParseCheckpoint(strings.Repeat("9", 25))
		require.NoError(t, err)
		r.Start("a", kinlease.WithSinkCheckpoints(func(context.Context, kinlease.Event) (kinlease.Checkpoint, error) {
			return foreign, nil
		}))
		time.Sleep(time.Minute)
		assert.Empty(t, r.IDs())
		assert.NotEmpty(t, r.ErrorsContaining("correct it in the sink"))
	})
}

func TestATableIsPausedResetAndSkippedWhileItsFleetRuns(t *testing.T) {
	t.Parallel()
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		r.UseTable(1)
		operator := r.Operator("operator")
		r.StartFleet(2, 1, rig.Failing(4), kinlease.WithParking())
		r.Put(3)
		r.AwaitAll(5 * time.Second)

		operator.MustPause()
		child := r.Roll(r.OpenTableShards()[0])
		r.Put(3)
		time.Sleep(time.Minute)
		assert.Equal(t, rig.Span(0, 3), r.IDs())
		operator.MustResume()
		r.Until(time.Minute, "it is parked", func() bool { return r.Lease(child).Has("failure") })

		failed := r.Deliveries()[4]
		skip, err := operator.PlanSkip(operator.Context(), rig.TableARN, child, failed.Checkpoint())
		require.NoError(t, err)
		require.NoError(t, skip.Apply(operator.Context()))
		r.AwaitAll(2 * time.Minute)
		time.Sleep(10 * time.Second)
		assert.Empty(t, operator.Codes())

		before := len(r.IDs())
		operator.MustReset(kinlease.Oldest())
		r.AwaitDeliveries(before+5, time.Minute)
		assert.Equal(t, rig.Span(0, 5), r.IDs()[before:before+5])
	})
}

func TestAFleetWithASinkLeavesListingAnOldTableToItsLeader(t *testing.T) {
	rig.TableScenario(t, 6, func(t *testing.T, r *rig.Rig) {
		for range 8 {
			time.Sleep(4 * time.Hour)
			r.RollAll()
		}
		r.Put(50)
		listings := r.CallsMatching(rig.Calling("DescribeStream"))
		followsTable := func(_ context.Context, e kinlease.Event) (kinlease.Checkpoint, error) {
			return e.Checkpoint, nil
		}
		r.StartFleet(3, 6, nil, kinlease.WithSinkCheckpoints(followsTable))
		r.AwaitExactlyOnce(time.Minute)
		for _, call := range listings() {
			require.Equal(t, "a", call.Caller)
		}
		assert.Empty(t, r.Events("Error"))
	})
}

func TestAPermissionThatATableNeverHadEndsTheRun(t *testing.T) {
	operations := map[string]string{}
	for _, operation := range []string{"DescribeTable", "DescribeStream", "GetShardIterator", "GetRecords"} {
		operations[operation] = operation
	}
	rig.Each(t, operations, func(t *testing.T, operation string) {
		rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Break(rig.Denied, func(c fake.Call) bool { return c.Table == rig.Table && c.Operation == operation })
			assert.ErrorContains(t, r.Start("a").Wait(time.Minute), "grant the IAM permission dynamodb:"+operation)
		})
	})
}
