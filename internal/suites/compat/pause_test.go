//go:build unix

package compat

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
)

// operateBesideTheRelease has a pause and a reset refused while a released client follows or leads. The history
// fails if either repeats a record. Then the release meets a stored pause, which it obeys only as a follower.
func operateBesideTheRelease(t *testing.T, released, current version) {
	f := newFleet(t)
	f.maxAge = shortMaxAge // an operator waits for a heartbeat
	operator, err := admin.New(f.server.Config(), application, admin.WithoutLag())
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	requireRefusals := func(old *client) {
		const why = " is live and is of an earlier release"
		assert.ErrorContains(t, operator.Pause(ctx, stream), old.name+`"`+why)
		plan, err := operator.PlanReset(ctx, stream, kinlease.Oldest())
		require.NoError(t, err)
		assert.ErrorContains(t, plan.Apply(ctx), old.name+`"`+why)
		f.awaitWork("the refusals")
	}

	old := f.join(released)
	f.awaitLeader(old)
	first := f.join(current)
	requireRefusals(old)
	f.leave(old)
	f.awaitLeader(first)

	require.NoError(t, operator.Pause(ctx, stream))
	f.checkJournal()
	handled := f.history.handled
	f.produce(100)
	old = f.start(released, stream)
	f.until("status names the released client", func() bool {
		status, err := operator.Status(ctx, stream)
		require.NoError(t, err)
		return len(status.Clients) == 2 && len(status.Problems) == 1 && status.Problems[0].Code == "pause_ignored"
	})
	f.checkJournal()
	assert.Equal(t, handled, f.history.handled, "records handled during the pause")

	require.NoError(t, operator.Resume(ctx, stream))
	f.awaitWork("the resume")
	requireRefusals(old)
	f.leave(first)
	f.finish()
}
