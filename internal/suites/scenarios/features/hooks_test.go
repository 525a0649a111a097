package features

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// tracing returns hooks that add each event, under the hook's name, to a list.
func tracing(events *list[rig.Event]) kinlease.Option {
	told := func(hook string) func(context.Context, kinlease.Event) {
		return func(_ context.Context, e kinlease.Event) { events.add(rig.Event{Event: e, Hook: hook, At: time.Now()}) }
	}
	asked := func(hook string) func(context.Context, kinlease.Event) error {
		return func(ctx context.Context, e kinlease.Event) error { told(hook)(ctx, e); return ctx.Err() }
	}
	return kinlease.WithHooks(kinlease.Hooks{
		Acquired: asked("Acquired"), Draining: asked("Draining"), Released: told("Released"),
		Fetched: told("Fetched"), Checkpointed: told("Checkpointed"), Error: told("Error"),
	})
}

func TestHooksFollowTheLifeOfALease(t *testing.T) {
	scenarios(t, 1, map[string]error{"stop": nil, "shard end": kinlease.ErrShardEnded}, func(t *testing.T, r *rig.Rig, reason error) {
		var events list[rig.Event]
		r.Put(3)
		c := r.New("a", tracing(&events), kinlease.WithCommitFrequency(time.Hour), kinlease.WithHooks(kinlease.Hooks{}))
		c.Go(func(_ context.Context, record *kinlease.Record) error {
			events.add(rig.Event{Hook: "handler", Event: kinlease.Event{Shard: kinlease.Shard{
				Stream: record.Stream, StreamID: record.StreamID, ShardID: record.ShardID, LeaseEpoch: record.LeaseEpoch,
			}}})
			return nil
		})
		time.Sleep(second)
		if reason != nil {
			split(r, shard0)
			time.Sleep(second)
		}
		require.NoError(t, c.Stop())

		var order []string
		records, size := map[string]int{}, 0
		for _, e := range events.all() {
			if e.ShardID != shard0 {
				continue
			}
			assert.Equal(t, rig.Stream, e.Stream)
			assert.Equal(t, r.Deliveries()[0].StreamID, e.StreamID)
			assert.EqualValues(t, 1, e.LeaseEpoch)
			if records[e.Hook] += e.Records; e.Hook == "Fetched" {
				size += e.Bytes
			} else {
				order = append(order, e.Hook)
			}
		}
		assert.Equal(t, []string{"Acquired", "handler", "handler", "handler", "Draining", "Checkpointed", "Released"}, order)
		assert.Equal(t, []int{3, 3, 3 * len("key-00")}, []int{records["Fetched"], records["Checkpointed"], size})
		assert.Equal(t, reason, errorsOf(c, "Released")[0])
	})
}

func TestAFailedAcquiredHookGivesTheShardBack(t *testing.T) {
	scenarios(t, 1, map[string]func() error{"error": func() error { return errBoom }, "panic": func() error { panic(errBoom) }},
		func(t *testing.T, r *rig.Rig, fail func() error) {
			r.Put(3)
			a := r.Start("a", kinlease.WithHooks(kinlease.Hooks{Acquired: func(context.Context, kinlease.Event) error { return fail() }}))
			time.Sleep(5 * second)
			assert.Empty(t, r.IDs())
			assert.Less(t, len(a.Events("Acquired")), 12, "it must not spin")
			assert.ErrorIs(t, errors.Join(errorsOf(a, "Error")...), errBoom)
			r.Start("b")
			assert.Zero(t, r.AwaitAll(30*second))
			assert.Empty(t, deliveredTo(r, "a"))
			assert.NoError(t, a.Stop())
		})
}

func TestAFailedDrainingHookLeavesItsRecordsToTheNextOwner(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(4)
		c := r.New("a", manual, kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
			r.Deliveries()[0].Ack()
			return errBoom
		}})).Go(nil)
		r.AwaitAll(second)
		assert.Less(t, shutDown(t, c), second)
		assert.ErrorIs(t, errors.Join(errorsOf(c, "Error")...), errBoom)
		assert.Equal(t, span(1, 4), leftOver(r))
	})
}

func TestPanicsInHooksAreLoggedAndHarmless(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		log := captureLog(r)
		explode := func(context.Context, kinlease.Event) { panic("boom") }
		var later list[rig.Event]
		r.Put(3)
		c := r.New("a", kinlease.WithFailureTolerance(1, 5),
			kinlease.WithHooks(kinlease.Hooks{Released: explode, Fetched: explode, Checkpointed: explode, Error: explode}), tracing(&later))
		c.Go(failing(1))
		time.Sleep(2 * second)
		require.NoError(t, c.Stop())
		assert.Equal(t, "Released", later.all()[later.len()-1].Hook)
		assert.Contains(t, log.text(), "hook panicked")
		assert.Empty(t, leftOver(r))
	})
}

func TestContextsCarryTheValuesOfRuns(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		type key struct{}
		var values list[any]
		r.Put(1)
		c := r.New("a", kinlease.WithHooks(kinlease.Hooks{Released: func(ctx context.Context, _ kinlease.Event) {
			assert.NoError(t, ctx.Err())
			values.add(ctx.Value(key{}))
		}}))
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "tenant"), second)
		defer cancel()
		require.NoError(t, c.Run(ctx, func(ctx context.Context, _ *kinlease.Record) error { values.add(ctx.Value(key{})); return nil }))
		assert.Equal(t, []any{"tenant", "tenant"}, values.all())
	})
}

func TestStatusOfAClientWithoutShardsIsJoined(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		a := r.Start("a")
		awaitHolding(r, a, 1)
		b := r.Start("b")
		time.Sleep(2 * second)
		assert.Equal(t, kinlease.Status{Joined: true}, b.Status())
		status := a.Status()
		assert.True(t, status.Joined && status.Leader && !status.Stopping)
		assert.Zero(t, status.Shards[0].Lag)
		assert.WithinDuration(t, time.Now(), status.Shards[0].LastFetch, rig.Scan)
	})
}

func TestLagGrowsWhileARecordIsUnacknowledged(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.SetClockOffset(time.Hour)
		r.Put(2)
		c := r.New("a", manual).Go(nil)
		r.AwaitAll(second)
		r.Deliveries()[1].Ack()
		time.Sleep(5 * second)
		assert.InDelta(t, 5, c.Status().Shards[0].Lag.Seconds(), 1)
		r.Deliveries()[0].Ack()
		assert.Zero(t, c.Status().Shards[0].Lag)
	})
}

// logLines collects slog's JSON, one line to each Write.
type logLines struct{ list[string] }

func (l *logLines) Write(line []byte) (int, error) { l.add(string(line)); return len(line), nil }

func (l *logLines) text() string { return strings.Join(l.all(), "") }

type logLine struct {
	Level, Msg, App, Client, Stream, Shard, Error string
	Epoch, Suppressed                             int
}

func (l *logLines) at(t *testing.T, level string) (lines []logLine) {
	for _, text := range l.all() {
		var line logLine
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		if line.Level == level {
			lines = append(lines, line)
		}
	}
	return lines
}

func captureLog(r *rig.Rig) *logLines {
	lines := &logLines{}
	r.Logger = slog.New(slog.NewJSONHandler(lines, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return lines
}

func TestAHealthyFleetLogsOnlyOwnershipChanges(t *testing.T) {
	scenarios(t, 2, transports, func(t *testing.T, r *rig.Rig, opts options) {
		log := captureLog(r)
		r.Produce(5, 200*ms)
		a := r.Start("a", opts...)
		time.Sleep(2 * second)
		b := r.Start("b", opts...)
		r.Settle(2)
		split(r, shard0)
		r.Settle(3)
		shutDown(t, a)
		time.Sleep(6 * second)
		require.NoError(t, b.Stop())

		lines := log.at(t, "INFO")
		assert.Len(t, lines, 2*len(append(a.Events("Acquired"), b.Events("Acquired")...)))
		for _, line := range lines {
			assert.Equal(t, []string{rig.App, rig.Stream}, []string{line.App, line.Stream})
			assert.True(t, line.Client != "" && line.Shard != "" && line.Epoch > 0, "%+v", line)
		}
		assert.Empty(t, append(log.at(t, "WARN"), log.at(t, "ERROR")...))
	})
}

func TestRepeatedTroubleIsRateLimitedInTheLogButNotInTheHook(t *testing.T) {
	scenario(t, 4, func(t *testing.T, r *rig.Rig) {
		log := captureLog(r)
		c := r.Start("a", kinlease.WithClientRecordMaxAge(5*time.Minute), kinlease.WithShardCheckFrequency(time.Minute))
		time.Sleep(second)
		r.Break(fake.Fault{Error: fake.Error{Code: "InternalFailure", Status: 500}}, operation("GetRecords"))
		time.Sleep(50 * second)
		warnings := log.at(t, "WARN")
		require.Len(t, warnings, 2)
		assert.Contains(t, warnings[0].Error, "kinesis:GetRecords")
		assert.Greater(t, warnings[1].Suppressed, 10)
		assert.Greater(t, len(c.Events("Error")), warnings[1].Suppressed)
	})
}

func TestNoPayloadReachesALogOrAnError(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		const secret, inBase64 = "sesame", "c2VzYW1l"
		log := captureLog(r)
		for range 3 {
			putData(r, shard0, []byte(secret))
		}
		heal := r.Break(fake.Fault{Break: fake.HalfBodyEOF}, operation("GetRecords", fake.SubscriptionEvent))
		c := r.New("a", with(opts, kinlease.WithRetries(1, 0), kinlease.WithFailureTolerance(1, 5))...)
		c.Go(func(context.Context, *kinlease.Record) error { panic(errBoom) })
		time.Sleep(2 * second)
		heal()
		err := c.Wait(20 * second)
		require.ErrorIs(t, err, errBoom)
		require.NotEmpty(t, log.at(t, "WARN"))
		everything := log.text() + errors.Join(append(errorsOf(c, "Error"), err)...).Error()
		assert.NotContains(t, everything, secret)
		assert.NotContains(t, everything, inBase64)
	})
}
