package features

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestNewAndStatusDoNoIO(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		calls := r.Calls(func(fake.Result) bool { return true })
		c := r.New("a", fanOut)
		c.Pause()
		c.Resume()
		assert.Zero(t, c.Status())
		time.Sleep(time.Minute)
		assert.Empty(t, calls())
	})
}

func TestAConsumerRunsOnce(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a")
		awaitHolding(r, c, 1)
		require.ErrorContains(t, c.Run(t.Context(), taking(0)), "runs once")
		r.Put(3)
		r.AwaitAll(second)
		require.NoError(t, c.Stop())
		require.ErrorContains(t, c.Run(t.Context(), taking(0)), "runs once")
	})
}

func TestAMissingStreamIsNamedAndLeavesNoTables(t *testing.T) {
	scenarios(t, 1, map[string][]string{
		"by name": {"typo"}, "by ARN": {kinesis.StreamARN("typo")}, "a further one": {rig.Stream, "typo"},
	}, func(t *testing.T, r *rig.Rig, streams []string) {
		created := callsTo(r, "CreateTable")
		err := r.NewOf(rig.App, streams[0], "a", kinlease.WithStreams(streams[1:]...)).Go(nil).Wait(5 * second)
		require.ErrorContains(t, err, "typo")
		assert.ErrorContains(t, err, "create it, or check its name")
		assert.Empty(t, created())
	})
}

func TestAMissingTableIsNamed(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		created := callsTo(r, "CreateTable")
		err := r.Start("a", kinlease.WithoutTableCreation()).Wait(5 * second)
		for _, part := range []string{"app-clients", "app-leases", "CreateTables"} {
			assert.ErrorContains(t, err, part)
		}
		assert.Empty(t, created())
	})
}

func TestATableWithAnotherKeySchemaIsNamed(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		_, err := dynamodb.NewFromConfig(r.Config("")).CreateTable(t.Context(), &dynamodb.CreateTableInput{
			TableName: aws.String("app-leases"), BillingMode: types.BillingModePayPerRequest,
			KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String("leaseKey"), KeyType: types.KeyTypeHash}},
			AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String("leaseKey"), AttributeType: "S"}},
		})
		require.NoError(t, err)
		for _, err := range []error{r.Start("a").Wait(5 * second), r.New("b").CreateTables(t.Context())} {
			for _, part := range []string{"app-leases", "leaseKey", "WithTables"} {
				assert.ErrorContains(t, err, part)
			}
		}
	})
}

// permission is one IAM action on one resource.
type permission struct{ action, resource string }

func permissionOf(c fake.Call) permission {
	if c.Service == fake.DynamoDB {
		return permission{"dynamodb:" + c.Operation, c.Table}
	}
	return permission{"kinesis:" + c.Operation, rig.Stream}
}

// permissionsUsed runs a client from its first start to its first checkpoint.
func permissionsUsed(t *testing.T, opts options) map[string]permission {
	used := map[string]permission{}
	rig.Run(t, 1, func(_ *testing.T, r *rig.Rig) {
		calls := r.Calls(func(c fake.Result) bool { return c.Operation != fake.SubscriptionEvent })
		r.Put(1)
		r.Start("a", opts...)
		time.Sleep(3 * second)
		for _, c := range calls() {
			p := permissionOf(c.Call)
			used[p.action+" on "+p.resource] = p
		}
	})
	require.Greater(t, len(used), 10)
	return used
}

func TestEachMissingPermissionEndsRunAndIsNamed(t *testing.T) {
	t.Parallel()
	for name, opts := range transports {
		t.Run(name, func(t *testing.T) {
			scenarios(t, 1, permissionsUsed(t, opts), func(t *testing.T, r *rig.Rig, p permission) {
				r.Put(1)
				r.Break(denied, func(c fake.Call) bool { return permissionOf(c) == p })
				err := r.Start("a", opts...).Wait(30 * second)
				require.ErrorContains(t, err, "grant the IAM permission "+p.action)
				assert.ErrorContains(t, err, p.resource)
			})
		})
	}
}

func TestAPermissionThatOnlyAStopNeedsIsReported(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Break(denied, operation("DeleteItem"))
		c := r.Start("a")
		time.Sleep(2 * second)
		told := errors.Join(c.Stop(), errors.Join(errorsOf(c, "Error")...))
		assert.ErrorContains(t, told, "dynamodb:DeleteItem")
	})
}

func TestAMissingPermissionEndsAClientThatJoinsARunningFleet(t *testing.T) {
	needed := permissionsUsed(t, nil)
	maps.DeleteFunc(needed, func(_ string, p permission) bool { return p.action == "dynamodb:CreateTable" })
	scenarios(t, 2, needed, func(t *testing.T, r *rig.Rig, p permission) {
		stop := r.Produce(5, 200*ms)
		a := r.Start("a")
		awaitHolding(r, a, 2)
		r.Break(denied, func(c fake.Call) bool { return c.Caller == "b" && permissionOf(c) == p })
		require.ErrorContains(t, r.Start("b").Wait(30*second), p.action)
		awaitHolding(r, a, 2)
		stop()
		assert.Zero(t, r.AwaitAll(5*second))
	})
}

func TestAPermissionLostLaterIsRetried(t *testing.T) {
	scenarios(t, 1, map[string]fake.Service{"Kinesis": fake.Kinesis, "DynamoDB": fake.DynamoDB},
		func(t *testing.T, r *rig.Rig, s fake.Service) {
			r.Put(3)
			c := r.Start("a")
			time.Sleep(2 * second)
			heal := r.Break(denied, service(s))
			r.Put(3)
			time.Sleep(8 * second)
			heal()
			r.Put(3)
			r.AwaitAll(20 * second)
			assert.ErrorContains(t, errors.Join(errorsOf(c, "Error")...), "grant the IAM permission")
			assert.NoError(t, c.Stop())
		})
}

func TestTroubleAtTheStartIsRetried(t *testing.T) {
	scenarios(t, 1, map[string]fake.Fault{
		"reset": reset, "silence": silent,
		"throttle": {Error: fake.Error{Code: "ThrottlingException"}},
		"500":      {Error: fake.Error{Code: "InternalFailure", Status: 500}},
	}, func(t *testing.T, r *rig.Rig, fault fake.Fault) {
		r.Put(3)
		heal := r.Break(fault, anyCall)
		c := r.Start("a")
		time.Sleep(40 * second)
		assert.False(t, c.Status().Joined)
		assert.NotEmpty(t, c.Events("Error"))
		heal()
		r.AwaitAll(time.Minute)
	})
}

func TestCreateTablesWaitsAndIsIdempotent(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		created, began := callsTo(r, "CreateTable"), time.Now()
		opts := options{kinlease.WithTables("members", "claims"), kinlease.WithoutTableCreation()}
		a, b := r.New("a", opts...), r.New("b", opts...)
		var both sync.WaitGroup
		both.Go(func() { assert.NoError(t, a.CreateTables(t.Context())) })
		both.Go(func() { assert.NoError(t, b.CreateTables(t.Context())) })
		both.Wait()
		assert.GreaterOrEqual(t, time.Since(began), 2*second)
		require.NoError(t, a.CreateTables(t.Context()))
		require.NotEmpty(t, created())
		for _, c := range created() {
			assert.Contains(t, []string{"members", "claims"}, c.Table)
			assert.Contains(t, string(c.Body), "PAY_PER_REQUEST")
		}
		r.Put(1)
		a.Go(nil)
		r.AwaitAll(second)
	}, func(o *fake.Options) { o.Dynamo.CreateDelay = 2 * second })
}

func TestCreateTablesObeysItsContext(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(silent, anyCall)
		ctx, cancel := context.WithTimeout(t.Context(), second)
		defer cancel()
		began := time.Now()
		require.ErrorIs(t, r.New("a").CreateTables(ctx), context.DeadlineExceeded)
		assert.Equal(t, second, time.Since(began))
	})
}

func TestApplicationsShareTablesButNotCheckpoints(t *testing.T) {
	scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		for _, app := range []string{"billing", "billing/eu"} {
			r.NewOf(app, rig.Stream, app, kinlease.WithTables("members", "claims")).Go(nil)
			time.Sleep(2 * second)
			assert.ElementsMatch(t, span(0, 10), deliveredTo(r, app))
		}
	})
}

func TestEachServiceCanHaveItsOwnClient(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		strays := r.Calls(func(c fake.Result) bool { return c.Caller != string(c.Service) })
		r.Put(1)
		c := r.Start("a", kinlease.WithKinesisClient(awskinesis.NewFromConfig(r.Config("Kinesis"))),
			kinlease.WithDynamoDBClient(dynamodb.NewFromConfig(r.Config("DynamoDB"))))
		r.AwaitAll(second)
		require.NoError(t, c.Stop())
		assert.Empty(t, strays())
	})
}

func TestNameAndARNAreTheSameStream(t *testing.T) {
	scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.NewOf(rig.App, kinesis.StreamARN(rig.Stream), "a").Go(nil)
		r.AwaitAll(second)
		require.NoError(t, c.Stop())
		r.Put(2)
		require.Equal(t, []int{3, 4}, leftOver(r))
		for _, d := range r.Deliveries() {
			assert.Equal(t, rig.Stream, d.Stream)
			assert.Equal(t, r.Deliveries()[0].StreamID, d.StreamID)
		}
	})
}

func TestAStreamThatIsBeingCreatedIsWaitedFor(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(1)
		require.NoError(t, r.Kinesis.SetStatus(rig.Stream, "CREATING"))
		r.Start("a", opts...)
		time.Sleep(5 * second)
		require.NoError(t, r.Kinesis.SetStatus(rig.Stream, "ACTIVE"))
		r.AwaitAll(5 * second)
	})
}

func TestADisabledKMSKeyAtTheStartIsNamed(t *testing.T) {
	scenarios(t, 1, transports, func(t *testing.T, r *rig.Rig, opts options) {
		r.Put(1)
		r.Break(fake.Fault{Error: fake.Error{Code: "KMSAccessDeniedException"}}, operation("GetRecords", fake.SubscriptionEvent))
		assert.ErrorContains(t, r.Start("a", opts...).Wait(10*second), "kms:Decrypt")
	})
}
