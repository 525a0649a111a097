package rig

import (
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
)

// operatorPatience bounds an operator's call that would otherwise never end.
const operatorPatience = 2 * time.Minute

// Operator is package admin on the Rig's application. Its name is the Caller of its calls.
type Operator struct {
	*admin.Client
	rig *Rig
}

// Operator returns one that measures no lag.
func (r *Rig) Operator(name string) *Operator {
	r.T.Helper()
	client, err := admin.New(r.Config(name), App, admin.WithoutLag())
	require.NoError(r.T, err)
	return &Operator{Client: client, rig: r}
}

// Context returns one for a call that should end by itself.
func (o *Operator) Context() context.Context {
	ctx, cancel := context.WithTimeout(o.rig.ctx, operatorPatience)
	o.rig.T.Cleanup(cancel)
	return ctx
}

// MustPause pauses shards of the Rig's stream, and returns how long that took.
func (o *Operator) MustPause(shards ...string) time.Duration {
	o.rig.T.Helper()
	began := time.Now()
	require.NoError(o.rig.T, o.Pause(o.Context(), o.rig.Source, shards...))
	return time.Since(began)
}

// MustResume resumes shards of the Rig's stream.
func (o *Operator) MustResume(shards ...string) {
	o.rig.T.Helper()
	require.NoError(o.rig.T, o.Resume(o.Context(), o.rig.Source, shards...))
}

// Reset plans and applies a reset of the Rig's stream.
func (o *Operator) Reset(ctx context.Context, to kinlease.Position, shards ...string) error {
	plan, err := o.PlanReset(ctx, o.rig.Source, to, shards...)
	if err != nil {
		return err
	}
	return plan.Apply(ctx)
}

// MustReset requires Reset to succeed, and returns how long it took.
func (o *Operator) MustReset(to kinlease.Position, shards ...string) time.Duration {
	o.rig.T.Helper()
	began := time.Now()
	require.NoError(o.rig.T, o.Reset(o.Context(), to, shards...))
	return time.Since(began)
}

// MustStatus returns the status of the Rig's stream.
func (o *Operator) MustStatus() *admin.Status {
	o.rig.T.Helper()
	status, err := o.Status(o.Context(), o.rig.Source)
	require.NoError(o.rig.T, err)
	return status
}

// Codes returns that of each problem in MustStatus.
func (o *Operator) Codes() (codes []string) {
	o.rig.T.Helper()
	for _, problem := range o.MustStatus().Problems {
		codes = append(codes, problem.Code)
	}
	return codes
}

// MarkAsReleased makes a running client's row look like that of a release which knows no pauses.
func (r *Rig) MarkAsReleased(client string) {
	r.T.Helper()
	const update = `{"TableName":%q,"Key":{"app":{"S":%q},"id":{"S":%q}},"UpdateExpression":"REMOVE revision"}`
	for _, row := range r.Rows("client") {
		if row.String("name") != client {
			continue
		}
		body := fmt.Sprintf(update, ClientsTable, App, row.String("id"))
		require.Equal(r.T, 200, r.DB.Handle("UpdateItem", []byte(body), false).Status)
		return
	}
	require.FailNow(r.T, "the client has no row", client)
}
