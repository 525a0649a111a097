package account

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func createTable(r *rig.Rig, name string) {
	_, err := dynamodb.NewFromConfig(r.Config("")).CreateTable(r.T.Context(), &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("pk"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("pk"), AttributeType: types.ScalarAttributeTypeS}},
	})
	require.NoError(r.T, err)
}

func hasTable(r *rig.Rig, name string) bool {
	_, err := dynamodb.NewFromConfig(r.Config("")).DescribeTable(r.T.Context(), &dynamodb.DescribeTableInput{TableName: &name})
	return err == nil
}

func hasStream(r *rig.Rig, name string) bool {
	_, err := r.Kinesis.Created(name)
	return err == nil
}

func TestRemoveDeletesEveryNameOfItsRunAndNoOther(t *testing.T) {
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		ours, theirs := NewRun(), NewRun()
		for _, name := range slices.Concat(ours.Streams(), theirs.Streams()) {
			require.NoError(t, r.Kinesis.CreateStream(name, 1))
		}
		for _, name := range slices.Concat(ours.Tables(), theirs.Tables()) {
			createTable(r, name)
		}
		parsed, err := ParseRun(ours.ID)
		require.NoError(t, err)
		require.NoError(t, parsed.Remove(r.Config("")))

		for _, name := range slices.Concat(ours.Streams(), theirs.Streams()) {
			assert.Equal(t, strings.HasPrefix(name, theirs.ID), hasStream(r, name), name)
		}
		for _, name := range slices.Concat(ours.Tables(), theirs.Tables()) {
			assert.Equal(t, strings.HasPrefix(name, theirs.ID), hasTable(r, name), name)
		}
	})
}

func TestRemoveOutlastsACreationAndAnOutage(t *testing.T) {
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		run := NewRun()
		stream := run.Streams()[3]
		require.NoError(t, r.Kinesis.CreateStream(stream, 1))
		require.NoError(t, r.Kinesis.SetStatus(stream, "CREATING"))
		time.AfterFunc(3*time.Minute, func() { assert.NoError(t, r.Kinesis.SetStatus(stream, "ACTIVE")) })
		time.AfterFunc(time.Minute, r.Break(fake.Fault{Break: fake.Silence}, rig.AnyCall))

		require.NoError(t, run.Remove(r.Config("")))
		assert.False(t, hasStream(r, stream))
	})
}

func TestRemoveDeletesAStreamWhoseCreationArrivesLate(t *testing.T) {
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		run := NewRun()
		stream := run.Streams()[0]
		time.AfterFunc(3*time.Second, func() { assert.NoError(t, r.Kinesis.CreateStream(stream, 1)) })
		require.NoError(t, run.Remove(r.Config("")))
		time.Sleep(time.Minute)
		assert.False(t, hasStream(r, stream))
	})
}

func TestRemoveNamesWhatIsLeftAndDeletesTheRest(t *testing.T) {
	for _, code := range []string{"AccessDeniedException", "ResourceInUseException"} {
		rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
			run := NewRun()
			stuck, other := run.Tables()[0], run.Tables()[1]
			createTable(r, stuck)
			createTable(r, other)
			r.Break(rig.Refusal(code), func(c fake.Call) bool { return c.Table == stuck })

			err := run.Remove(r.Config(""))
			require.ErrorContains(t, err, "table "+stuck+" may be left")
			assert.ErrorContains(t, err, code)
			assert.NotContains(t, err.Error(), other)
			assert.False(t, hasTable(r, other))
		})
	}
}

func TestCheckRemovalNeedsBothPermissions(t *testing.T) {
	rig.Run(t, 1, func(t *testing.T, r *rig.Rig) {
		require.NoError(t, NewRun().CheckRemoval(t.Context(), r.Config("")))
		for _, operation := range []string{"DeleteStream", "DeleteTable"} {
			allow := r.Break(rig.Refusal("AccessDeniedException"), func(c fake.Call) bool { return c.Operation == operation })
			assert.ErrorContains(t, NewRun().CheckRemoval(t.Context(), r.Config("")), operation)
			allow()
		}
	})
}

func TestEveryNameThatIsGivenOutIsRemoved(t *testing.T) {
	run := NewRun()
	var given []string
	for _, names := range []*Names{run.SuiteStreams, run.QuestionStreams} {
		for name, err := names.Next(); err == nil; name, err = names.Next() {
			given = append(given, name)
		}
	}
	assert.ElementsMatch(t, run.Streams(), given)
	_, err := run.SuiteStreams.Next()
	assert.ErrorContains(t, err, "raise that limit")
}

func TestOnlyARunsOwnIDIsAccepted(t *testing.T) {
	for _, id := range []string{"", "orders", runPrefix, NewRun().ID + "-stream-1"} {
		_, err := ParseRun(id)
		assert.ErrorContains(t, err, "is not the id of a run", id)
	}
}
