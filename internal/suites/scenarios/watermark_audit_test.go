package scenarios

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	// longestTrail is how far a caught-up fleet's watermark may be behind Kinesis's clock.
	longestTrail = 30 * time.Second
	auditEvery   = 100 * time.Millisecond
)

// audit compares every client's watermark with the records that Kinesis holds, until the test ends.
// It fails the test if a watermark passes a record that is not settled, or moves back.
type audit struct {
	r       *rig.Rig
	settled sync.Map // by recordName
}

type recordName struct{ stream, sequence string }

func newAudit(r *rig.Rig, moreStreams ...string) *audit {
	a := &audit{r: r}
	for _, stream := range append(moreStreams, rig.Stream) {
		r.Background(func(ctx context.Context) { a.watch(ctx, stream) })
	}
	return a
}

func (a *audit) watch(ctx context.Context, stream string) {
	highest := map[string]time.Time{}
	for sound := true; sound; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(auditEvery):
		}
		var latest time.Time
		for _, c := range a.r.Clients() {
			mark := c.Watermark(stream)
			if mark.Before(highest[c.Name]) {
				sound = assert.Fail(a.r.T, "a watermark moved back", "%s: from %s to %s", c.Name, highest[c.Name], mark)
			}
			highest[c.Name] = mark
			latest = slices.MaxFunc([]time.Time{latest, mark}, time.Time.Compare)
		}
		owed := a.owedSince(stream)
		if latest.After(owed) {
			sound = assert.Fail(a.r.T, "a watermark is ahead", "%s, of %s: %v", owed, stream, highest)
		}
	}
}

// owedSince returns when the oldest record arrived that is not settled, or else the present.
func (a *audit) owedSince(stream string) time.Time {
	since := a.r.Now()
	shards, _ := a.r.Kinesis.Shards(stream) // a deleted stream has none
	for _, shard := range shards {
		records, _ := a.r.Kinesis.Records(stream, shard.ID)
		for _, record := range records {
			_, settled := a.settled.Load(recordName{stream, record.Sequence})
			if !settled && record.Arrival.Before(since) {
				since = record.Arrival
			}
		}
	}
	return since
}

// handle is a handler that settles each record.
func (a *audit) handle(_ context.Context, record *kinlease.Record) error {
	a.settled.Store(recordName{record.Stream, record.SequenceNumber}, true)
	return nil
}

// after returns a handler that settles each record which h accepts.
func (a *audit) after(h kinlease.Handler) kinlease.Handler {
	return func(ctx context.Context, record *kinlease.Record) error {
		err := h(ctx, record)
		if err != nil {
			return err
		}
		return a.handle(ctx, record)
	}
}

func livingClients(r *rig.Rig) []*rig.Client {
	return slices.DeleteFunc(slices.Clone(r.Clients()), func(c *rig.Client) bool { return c.Killed() || !c.Running() })
}

// awaitWatermarks waits until every living client's watermark has passed the present.
func awaitWatermarks(r *rig.Rig, limit time.Duration) {
	r.T.Helper()
	awaitWatermarksOf(r, rig.Stream, limit, livingClients(r)...)
}

func awaitWatermarksOf(r *rig.Rig, stream string, limit time.Duration, clients ...*rig.Client) {
	r.T.Helper()
	require.NotEmpty(r.T, clients)
	now := r.Now()
	r.Until(limit, "every watermark has passed "+now.String(), func() bool {
		return !slices.ContainsFunc(clients, func(c *rig.Client) bool { return !c.Watermark(stream).After(now) })
	})
}

// assertHeldAt lets two minutes pass. Every living client's watermark must then be just short of a time.
func assertHeldAt(r *rig.Rig, at time.Time) {
	r.T.Helper()
	time.Sleep(2 * time.Minute)
	for _, c := range livingClients(r) {
		assert.WithinRange(r.T, c.Watermark(rig.Stream), at.Add(-longestTrail), at, c.Name)
	}
}
