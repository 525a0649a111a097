package catalog

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const leaveWithin = 10 * time.Second

func named(name string) model.StreamRef { return model.StreamRef{Name: name} }

func inAccount(account, name string) model.StreamRef {
	arn := fmt.Sprintf("arn:aws:kinesis:us-east-1:%s:stream/%s", account, name)
	return model.StreamRef{Name: name, ARN: arn, Region: "us-east-1"}
}

func newCatalog(refs ...model.StreamRef) *Catalog {
	return New(Config{LeaveWithin: leaveWithin, MaxShards: 1000}, refs)
}

// describe stands for the checks of a stream, which is in account 1 and has one shard unless it is called "wide".
func describe(_ context.Context, e *Entry) error {
	time.Sleep(time.Second)
	if e.Ref.Name == "missing" {
		return assert.AnError
	}
	e.stream.ARN = inAccount("1", e.Ref.Name).ARN
	e.openShards = 1
	if e.Ref.Name == "wide" {
		e.openShards = 1000
	}
	return nil
}

func start(ctx context.Context, c *Catalog) error {
	c.Begin(ctx)
	pending := c.Connect(Services{
		Open:     func(model.StreamRef) source.Source { return nil },
		Problems: health.New(health.Config{}), Region: "us-east-1", Check: describe,
	})
	for _, e := range pending {
		_ = describe(ctx, e)
	}
	return c.Started()
}

func TestPendingStreamsChangeWithoutIO(t *testing.T) {
	c := newCatalog(named("orders"))
	require.NoError(t, c.Add(t.Context(), inAccount("1", "billing")))
	require.NoError(t, c.Add(t.Context(), named("billing")))
	require.NoError(t, c.Add(t.Context(), named("missing")))
	assert.ErrorContains(t, c.Add(t.Context(), inAccount("2", "billing")), "same name")
	assert.ErrorContains(t, c.Add(t.Context(), model.StreamRef{Name: "far", Region: "eu-west-1"}), "not in us-east-1")
	require.NoError(t, c.Remove(t.Context(), named("missing"), true))
	assert.Equal(t, []string{"billing", "orders"}, c.Names())
}

func TestTheStartRefusesAnARNThatIsNotTheNamedStreams(t *testing.T) {
	for account, refused := range map[string]bool{"1": false, "2": true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCatalog(named("orders"))
			require.NoError(t, c.Add(t.Context(), inAccount(account, "orders")))
			assert.Equal(t, refused, start(t.Context(), c) != nil, "account %s", account)
		})
	}
}

func TestAChangeWaitsForTheStartAndIsRefusedAfterAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCatalog(named("orders"))
		running, stop := context.WithCancel(t.Context())
		go func() { assert.NoError(t, start(running, c)) }()
		synctest.Wait()
		briefly, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.ErrorContains(t, c.Add(briefly, named("billing")), "still starting")
		require.NoError(t, c.Add(t.Context(), named("billing")))
		assert.ErrorIs(t, c.Add(t.Context(), named("missing")), assert.AnError)
		assert.ErrorContains(t, c.Add(t.Context(), named("wide")), "1002 open shards")
		stop()
		assert.ErrorIs(t, c.Add(t.Context(), named("late")), errStopped)
		assert.Equal(t, []string{"billing", "orders"}, c.Names())
	})
}

func TestAdditionsThatComeTogetherKeepTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCatalog()
		require.NoError(t, start(t.Context(), c))
		var adding sync.WaitGroup
		for i := range 2 * (MaxStreams + 10) {
			adding.Go(func() { _ = c.Add(t.Context(), named(fmt.Sprint("tenant-", i/2))) })
		}
		adding.Wait()
		assert.Len(t, c.Names(), MaxStreams)
		assert.IsIncreasing(t, c.Names())
	})
}

func TestALeavingStreamStaysUntilItsLastShardIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCatalog(named("orders"))
		require.NoError(t, start(t.Context(), c))
		leaving, done := c.Use("orders")
		context.AfterFunc(leaving.DrainCtx, done)
		began := time.Now()
		require.NoError(t, c.Remove(t.Context(), named("orders"), false))
		assert.Empty(t, c.NamesOrARNs())
		assert.Equal(t, leaving, c.Find("orders"))
		refused, _ := c.Use("orders")
		assert.Nil(t, refused)

		require.NoError(t, c.Add(t.Context(), named("orders")))
		assert.GreaterOrEqual(t, time.Since(began), leaveWithin)
		assert.NotSame(t, leaving, c.Find("orders"))
	})
}

func TestWhichListingsMayBeOfAnotherStream(t *testing.T) {
	last := model.Listing{Shards: map[string]model.Shard{"5": {ID: "5", FirstSequence: "50"}}}
	for name, c := range map[string]struct {
		shards []model.Shard
		want   bool
	}{
		"a reshard":                {[]model.Shard{{ID: "5", FirstSequence: "50"}, {ID: "6"}}, false},
		"an empty one":             {nil, false},
		"a shard begins elsewhere": {[]model.Shard{{ID: "5", FirstSequence: "90"}}, true},
		"no shard in common":       {[]model.Shard{{ID: "0", FirstSequence: "90"}}, true},
	} {
		assert.Equal(t, c.want, mayBeOfAnotherStream(c.shards, last), name)
	}
}
