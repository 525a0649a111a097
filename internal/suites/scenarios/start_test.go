package scenarios

import (
	"context"
	"fmt"
	"slices"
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

func TestAConsumerRunsOnce(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		c := r.Start("a")
		r.AwaitHolding(c, 1)
		require.ErrorContains(t, c.Run(t.Context(), rig.Taking(0)), "runs once")
		r.Put(3)
		r.AwaitAll(time.Second)
		require.NoError(t, c.Stop())
		require.ErrorContains(t, c.Run(t.Context(), rig.Taking(0)), "runs once")
	})
}

func TestAMissingStreamIsNamedAndLeavesNoTables(t *testing.T) {
	rig.Each(t, map[string][]string{
		"by name": {"typo"}, "by ARN": {kinesis.StreamARN("typo")}, "a further one": {rig.Stream, "typo"},
	}, func(t *testing.T, streams []string) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			created := r.CallsMatching(rig.Calling("CreateTable"))
			err := r.NewOf(rig.App, streams[0], "a", kinlease.WithStreams(streams[1:]...)).Go(nil).Wait(5 * time.Second)
			require.ErrorContains(t, err, "typo")
			assert.ErrorContains(t, err, "create it, or check its name")
			assert.Empty(t, created())
		})
	})
}

func TestAMissingTableIsNamed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		created := r.CallsMatching(rig.Calling("CreateTable"))
		err := r.Start("a", kinlease.WithoutTableCreation()).Wait(5 * time.Second)
		for _, part := range []string{"app-clients", "app-leases", "CreateTables"} {
			assert.ErrorContains(t, err, part)
		}
		assert.Empty(t, created())
	})
}

func TestATableWithAnotherKeySchemaIsNamed(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		_, err := dynamodb.NewFromConfig(r.Config("")).CreateTable(t.Context(), &dynamodb.CreateTableInput{
			TableName: aws.String("app-leases"), BillingMode: types.BillingModePayPerRequest,
			KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String("leaseKey"), KeyType: types.KeyTypeHash}},
			AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String("leaseKey"), AttributeType: "S"}},
		})
		require.NoError(t, err)
		for _, err := range []error{r.Start("a").Wait(5 * time.Second), r.New("b").CreateTables(t.Context())} {
			for _, part := range []string{"app-leases", "leaseKey", "WithTables"} {
				assert.ErrorContains(t, err, part)
			}
		}
	})
}

func TestTransientErrorsAtTheStartAreRetried(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{
		"reset": rig.Reset, "silence": rig.Silence,
		"throttle": {Error: fake.Error{Code: "ThrottlingException"}},
		"500":      {Error: fake.Error{Code: "InternalFailure", Status: 500}},
	}, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			heal := r.Break(fault, rig.AnyCall)
			c := r.Start("a")
			time.Sleep(40 * time.Second)
			assert.False(t, c.Status().Joined)
			assert.NotEmpty(t, c.Events("Error"))
			heal()
			r.AwaitAll(time.Minute)
		})
	})
}

func TestCreateTablesWaitsAndIsIdempotent(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		created, began := r.CallsMatching(rig.Calling("CreateTable")), time.Now()
		opts := []kinlease.Option{kinlease.WithTables("members", "claims"), kinlease.WithoutTableCreation()}
		a, b := r.New("a", opts...), r.New("b", opts...)
		var both sync.WaitGroup
		both.Go(func() { assert.NoError(t, a.CreateTables(t.Context())) })
		both.Go(func() { assert.NoError(t, b.CreateTables(t.Context())) })
		both.Wait()
		assert.GreaterOrEqual(t, time.Since(began), 2*time.Second)
		require.NoError(t, a.CreateTables(t.Context()))
		require.NotEmpty(t, created())
		for _, c := range created() {
			assert.Contains(t, []string{"members", "claims"}, c.Table)
			assert.Contains(t, string(c.Body), "PAY_PER_REQUEST")
		}
		r.Put(1)
		a.Go(nil)
		r.AwaitAll(time.Second)
	}, func(o *fake.Options) { o.Dynamo.CreateDelay = 2 * time.Second })
}

func TestCreateTablesObeysItsContext(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(rig.Silence, rig.AnyCall)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		require.ErrorIs(t, r.New("a").CreateTables(ctx), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestApplicationsShareTablesButNotCheckpoints(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(10)
		for _, app := range []string{"billing", "billing/eu"} {
			r.NewOf(app, rig.Stream, app, kinlease.WithTables("members", "claims")).Go(nil)
			time.Sleep(2 * time.Second)
			assert.ElementsMatch(t, rig.Span(0, 10), r.DeliveredTo(app))
		}
	})
}

func TestEachServiceCanHaveItsOwnClient(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		strays := r.Calls(func(c fake.Result) bool { return c.Caller != string(c.Service) })
		r.Put(1)
		c := r.Start("a", kinlease.WithKinesisClient(awskinesis.NewFromConfig(r.Config("Kinesis"))),
			kinlease.WithDynamoDBClient(dynamodb.NewFromConfig(r.Config("DynamoDB"))))
		r.AwaitAll(time.Second)
		require.NoError(t, c.Stop())
		assert.Empty(t, strays())
	})
}

func TestNameAndARNAreTheSameStream(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		c := r.NewOf(rig.App, kinesis.StreamARN(rig.Stream), "a").Go(nil)
		r.AwaitAll(time.Second)
		require.NoError(t, c.Stop())
		r.Put(2)
		require.Equal(t, []int{3, 4}, r.RunSuccessor())
		for _, d := range r.Deliveries() {
			assert.Equal(t, rig.Stream, d.Stream)
			assert.Equal(t, r.Deliveries()[0].StreamID, d.StreamID)
		}
	})
}

func TestAStreamThatIsBeingCreatedIsWaitedFor(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		require.NoError(t, r.Kinesis.SetStatus(rig.Stream, "CREATING"))
		r.Start("a")
		time.Sleep(5 * time.Second)
		require.NoError(t, r.Kinesis.SetStatus(rig.Stream, "ACTIVE"))
		r.AwaitAll(5 * time.Second)
	})
}

func TestAClientStartsWhileTheStreamAndTablesAreUpdating(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		a := r.New("a")
		require.NoError(t, a.CreateTables(t.Context()))
		r.DB.SetTableStatus(rig.ClientsTable, "UPDATING")
		r.DB.SetTableStatus(rig.LeasesTable, "UPDATING")
		require.NoError(t, r.Kinesis.SetStatus(rig.Stream, "UPDATING"))
		r.Put(20)
		a.Go(nil)
		r.AwaitExactlyOnce(3 * time.Second)
		assert.Empty(t, r.ErrorsContaining(""))
	})
}

func startTogether(r *rig.Rig, clients int, limit time.Duration, options ...kinlease.Option) time.Duration {
	r.T.Helper()
	for i := range clients {
		r.Start(fmt.Sprint("client-", i), options...)
	}
	return r.Until(limit, "every client has joined", func() bool {
		return !slices.ContainsFunc(r.Clients(), func(c *rig.Client) bool { return !c.Status().Joined })
	})
}

func TestTenClientsCreateTheTablesAtOnce(t *testing.T) {
	rig.ScenarioPerTransport(t, 2, func(t *testing.T, r *rig.Rig) {
		r.Put(20)
		startTogether(r, 10, 2*time.Second)
		r.AwaitExactlyOnce(3 * time.Second)
		assert.Empty(t, r.ErrorsContaining("dynamodb:"))
	}, func(o *fake.Options) { o.Dynamo.CreateDelay = 500 * time.Millisecond })
}
