package admin_test

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// What a pause and a reset do to a fleet is tested in internal/suites/scenarios.

func TestNewRefusesWhatCannotNameTheTables(t *testing.T) {
	refusal := func(app string, options ...admin.Option) error {
		_, err := admin.New(aws.Config{}, app, options...)
		return err
	}
	assert.ErrorContains(t, refusal(""), "the name is empty")
	assert.ErrorContains(t, refusal("my app"), "or use WithTables")
	assert.ErrorContains(t, refusal("app", admin.WithTables("", "leases")), `"" is not a table`)
	assert.ErrorContains(t, refusal("app", nil), "option 1 is nil")
	assert.NoError(t, refusal("my app", admin.WithTables("clients", "leases")))
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 1, nil)
		op := r.Operator("operator")
		ctx := op.Context()
		assert.ErrorContains(t, op.Pause(ctx, ""), "neither a stream name")
		assert.ErrorContains(t, op.Pause(ctx, "Orders"), `has never read stream "Orders"`)
		assert.ErrorContains(t, op.Pause(ctx, rig.Stream, ""), `has no shard ""`)
		assert.ErrorContains(t, op.Resume(ctx, rig.Stream, ""), `has no shard ""`)
		assert.ErrorContains(t, op.Reset(ctx, kinlease.Oldest(), "0", "7"), "has no shard")
		assert.ErrorContains(t, op.Reset(ctx, kinlease.AtTime(r.Now().Add(time.Hour))), "in the future")
		_, err := op.PlanSkip(ctx, rig.Stream, "0", kinlease.Checkpoint{})
		assert.ErrorContains(t, err, "zero Checkpoint")
		assert.ErrorContains(t, new(admin.Plan).Apply(ctx), "PlanReset")
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		assert.ErrorIs(t, op.Pause(cancelled, rig.Stream), context.Canceled)
		assert.Empty(t, r.Rows("pauses"))

		nowhere, err := admin.New(aws.Config{}, rig.App)
		require.NoError(t, err)
		assert.ErrorContains(t, nowhere.Pause(ctx, rig.Stream), "no AWS region")
	})
}

func TestOtherTablesAndAStreamsARN(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.StartFleet(1, 1, nil, kinlease.WithTables("our-clients", "our-leases"))[0]
		client, err := admin.New(r.Config("operator"), rig.App, admin.WithTables("our-clients", "our-leases"))
		require.NoError(t, err)
		status, err := client.Status(t.Context())
		require.NoError(t, err)
		require.NoError(t, client.Pause(t.Context(), status.Streams[0].ARN+"\n", " shardid-0 "))
		assert.Zero(t, c.Holds())
	})
}

func TestWithoutLagReadsNoShard(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.StartFleet(1, 1, nil)[0].MustShutdown()
		fetches := r.CallsMatching(rig.Calling("GetShardIterator", "GetRecords"))
		assert.Nil(t, r.Operator("operator").MustStatus().Streams[0].Shards[0].LagSeconds)
		assert.Empty(t, fetches())
	})
}

// jsonShape lists the tags of a type's fields, and of theirs.
func jsonShape(t reflect.Type) (tags []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return []string{t.Kind().String()}
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if field.IsExported() && tag != "-" {
			tags = append(tags, tag+"{"+strings.Join(jsonShape(field.Type), " ")+"}")
		}
	}
	return tags
}

func TestStatusHasEveryFieldOfTheCommands(t *testing.T) {
	assert.Equal(t, jsonShape(reflect.TypeFor[operate.Status]()), jsonShape(reflect.TypeFor[admin.Status]()))
}
