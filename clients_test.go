package kinlease

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/outcome"
	"github.com/kinlease/kinlease/internal/source"
	"github.com/kinlease/kinlease/internal/syncx"
)

// agreeingStore accepts a registration. Any other call panics.
type agreeingStore struct{ clientStore }

func (agreeingStore) Leader(context.Context) (model.Leader, error) { return model.Leader{}, nil }
func (agreeingStore) Register(context.Context, model.Client) error { return nil }

// A process that wakes from a freeze may reach its next handler call before any timer has
// fired. Here the membership has no goroutine and no timer at all, so only the clock can stop the call.
func TestNoHandlerCallStartsOnceTheMembershipHasRunOut(t *testing.T) {
	for name, shape := range map[string]func(*delivery.Config[*Record]){
		"one by one": func(*delivery.Config[*Record]) {},
		"by key":     func(c *delivery.Config[*Record]) { c.KeyConcurrency = 4 },
		"batches":    func(c *delivery.Config[*Record]) { c.Batch = &delivery.BatchLimits{Records: 1, Bytes: 1} },
		"pulled": func(c *delivery.Config[*Record]) {
			c.Queue, c.Manual, c.Batch = delivery.NewQueue[*Record](), true, &delivery.BatchLimits{Records: 2, Bytes: 1}
		},
		"retries": func(c *delivery.Config[*Record]) { c.Retries.Count = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, err := newConfig("app", "orders", nil)
				require.NoError(t, err)
				life := newLifecycle(t.Context(), c.fleet)
				defer life.stop()
				events := newEvents(c, nil, slog.New(slog.DiscardHandler), life, budget.New(1<<20))
				member := join(model.Client{}, c.fleet, agreeingStore{}, life, events.problems, nil)

				calls, deliver := 0, c.delivery
				shape(&deliver)
				deliver.Pause, deliver.Budget = &syncx.Gate{}, budget.New(1<<20)
				deliver.Handler = func(ctx context.Context, _ []*Record) error {
					calls++
					time.Sleep(c.fleet.maxAge) // the freeze
					assert.NoError(t, ctx.Err(), "something other than the check has noticed")
					if deliver.Retries.Count > 0 && calls == 1 {
						return assert.AnError
					}
					return nil
				}
				shard := &shardRun{shardOrders: shardOrders{entry: &catalog.Entry{}, inherited: map[string]time.Time{}}}
				consumer := &shardConsumer{config: shardConfig{delivery: deliver}, member: member, life: life, events: events}
				held, _ := consumer.assemble(member.memberCtx, member.readCtx, shard, model.Lease{})
				d := held.delivery
				go d.Offer(&source.Page{Count: 2, Ended: true, Records: func(yield func(*source.Record) bool) {
					_ = yield(&source.Record{Key: "k", Checkpoint: model.Checkpoint{Sequence: "1"}}) &&
						yield(&source.Record{Key: "k", Checkpoint: model.Checkpoint{Sequence: "2"}})
				}})
				if deliver.Queue != nil {
					go func() {
						for {
							records, err := deliver.Queue.Pull(member.memberCtx, life.stopping, true)
							if err != nil {
								return
							}
							_ = deliver.Handler(records[0].Context(), records)
							records[0].Ack()
						}
					}()
				}
				end := d.Run().End
				assert.Equal(t, 1, calls, "two readers")
				assert.Equal(t, outcome.Lost, end)
			})
		})
	}
}
