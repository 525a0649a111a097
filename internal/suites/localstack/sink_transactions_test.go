//go:build integration && unix

package localstack

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
)

// This is the library's side of package sqlsink, whose drivers the root module must not require.
func TestARunningSinkSkipsARecordAndIsGivenWhatARestoreLost(t *testing.T) {
	eachTransport(t, 1, func(t *testing.T, a *app) {
		var s sink
		a.put(lowKey, "1", aggregate("2", "bad"), "3")
		commit := func(ctx context.Context, r *kinlease.Record) error {
			if string(r.Data) == "bad" {
				return &kinlease.RecordError{Record: r, Err: errBadRecord}
			}
			return s.store(ctx, r)
		}
		c := a.startWith(commit,
			kinlease.WithSink(kinlease.Sink{Position: s.resume, Skip: s.store}), kinlease.WithFailureTolerance(1, 10))
		c.await("3")

		s.set(c.records()[0].Checkpoint())
		// On a busy machine the lease may have changed since the last record, which has the same effect.
		for _, shard := range c.Status().Shards {
			c.GiveBack(shard, nil)
		}
		a.until("the lost records are given again", func() bool { return len(c.data()) >= 5 })
		c.stop()

		assert.Equal(t, []string{"1", "2", "3", "2", "3"}, c.data())
	})
}
