package fake_test

import (
	"context"
	"io"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dynamotypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
)

func (r *rig) send(ctx context.Context) (*kinesis.PutRecordOutput, error) {
	return r.client.PutRecord(ctx, &kinesis.PutRecordInput{StreamName: aws.String(stream), PartitionKey: aws.String("k"), Data: []byte("x")})
}

func TestFaults(t *testing.T) {
	const ms, deadline = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		fault   fake.Fault
		err     error
		takes   time.Duration
		applied []time.Duration
	}{
		"none":           {fake.Fault{}, nil, 10 * ms, []time.Duration{5 * ms}},
		"delay":          {fake.Fault{Delay: 100 * ms}, nil, 110 * ms, []time.Duration{105 * ms}},
		"reply delay":    {fake.Fault{ReplyDelay: 100 * ms}, nil, 110 * ms, []time.Duration{5 * ms}},
		"long delay":     {fake.Fault{Delay: 2000 * ms}, context.DeadlineExceeded, deadline, nil},
		"frozen":         {fake.Fault{Delay: 2000 * ms, Frozen: true}, nil, 2010 * ms, []time.Duration{2005 * ms}},
		"reset":          {fake.Fault{Break: fake.Reset}, syscall.ECONNRESET, 5 * ms, nil},
		"silence":        {fake.Fault{Break: fake.Silence}, context.DeadlineExceeded, deadline, nil},
		"reply reset":    {fake.Fault{Break: fake.ReplyReset}, syscall.ECONNRESET, 10 * ms, []time.Duration{5 * ms}},
		"reply silence":  {fake.Fault{Break: fake.ReplySilence}, context.DeadlineExceeded, deadline, []time.Duration{5 * ms}},
		"half, EOF":      {fake.Fault{Break: fake.HalfBodyEOF}, io.ErrUnexpectedEOF, 10 * ms, []time.Duration{5 * ms}},
		"half, silence":  {fake.Fault{Break: fake.HalfBodySilence}, context.DeadlineExceeded, deadline, []time.Duration{5 * ms}},
		"late":           {fake.Fault{Late: 300 * ms}, context.DeadlineExceeded, deadline, []time.Duration{1300 * ms}},
		"reset and late": {fake.Fault{Late: 300 * ms, Break: fake.Reset}, syscall.ECONNRESET, 5 * ms, []time.Duration{305 * ms}},
		"twice":          {fake.Fault{Repeat: 300 * ms}, nil, 10 * ms, []time.Duration{5 * ms, 305 * ms}},
		"drip":           {fake.Fault{Drip: 500 * ms}, nil, 510 * ms, []time.Duration{5 * ms}},
		"long drip":      {fake.Fault{Drip: 5000 * ms}, context.DeadlineExceeded, deadline, []time.Duration{5 * ms}},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, fake.Options{KinesisLatency: 10 * ms}, func(t *testing.T, r *rig) {
				r.breakAll("PutRecord", c.fault)
				start := time.Now()
				require.ErrorIs(t, errOf(r.send(r.within(deadline))), c.err)
				assert.Equal(t, c.takes, time.Since(start).Round(ms))
				time.Sleep(time.Minute)
				var applied []time.Duration
				for _, record := range r.held() {
					applied = append(applied, record.Arrival.Sub(start))
				}
				assert.Equal(t, c.applied, applied)
			})
		})
	}
}

func TestEmptyBodyLooksLikeAShardEnd(t *testing.T) {
	for _, r := range []*rig{newRig(t, unlimited), newLoopbackRig(t)} {
		r.put("a")
		r.breakAll("GetRecords", fake.Fault{Break: fake.EmptyBody})
		out := r.read(r.oldest())
		assert.Empty(t, out.Records)
		assert.Nil(t, out.NextShardIterator)
	}
}

func TestFaultsAreOneSidedCombinedAndRemovable(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		r.breakAll("PutRecord", fake.Fault{Delay: time.Second})
		remove := r.Inject(func(c fake.Call) fake.Fault {
			if c.Caller == "zone/b" {
				return fake.Fault{Error: fake.Error{Code: "InternalFailureException", Status: 500, Message: "broken"}}
			}
			return fake.Fault{}
		})
		require.NoError(t, errOf(r.send(t.Context())))
		r.connect(r.Config("zone/b"))
		start := time.Now()
		_, err := r.send(t.Context())
		requireCode(t, "InternalFailureException", err)
		require.ErrorContains(t, err, "StatusCode: 500")
		require.ErrorContains(t, err, "broken")
		assert.Equal(t, time.Second, time.Since(start))
		remove()
		require.NoError(t, errOf(r.send(t.Context())))
		assert.Len(t, r.held(), 2)
	})
}

func TestObserverCountsReads(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		r.put("12345")
		iterator, results := r.oldest(), r.record()
		r.read(iterator)
		requireCode(t, throttled, errOf(r.tryRead(t.Context(), iterator)))
		require.Len(t, results(), 2)
		got := results()[0]
		assert.Equal(t, []string{"a", "GetRecords", stream, firstShard}, []string{got.Caller, got.Operation, got.Stream, got.Shard})
		assert.Equal(t, []int{1, len("key12345")}, []int{got.Records, got.Bytes})
		assert.False(t, got.Throttled())
		assert.True(t, results()[1].Throttled())
	})
}

func TestClockOffset(t *testing.T) {
	inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
		r.SetClockOffset(-2 * time.Minute)
		out, err := r.send(t.Context())
		require.NoError(t, err)
		date, _ := awsmiddleware.GetServerTime(out.ResultMetadata)
		assert.WithinDuration(t, time.Now().Add(-2*time.Minute), date, 0)
		assert.WithinDuration(t, date, r.held()[0].Arrival, 0)
		id, _ := awsmiddleware.GetRequestIDMetadata(out.ResultMetadata)
		assert.NotEmpty(t, id)
		requireCode(t, invalid, errOf(r.seek(atTime(time.Now()))))
	})
}

func TestCloseEndsWhatIsUnderWay(t *testing.T) {
	for _, fault := range []fake.Fault{
		{Break: fake.Silence}, {Break: fake.HalfBodySilence}, {Delay: time.Hour, Frozen: true}, {Break: fake.Reset, Late: time.Hour},
	} {
		inVirtualTime(t, fake.Options{}, func(t *testing.T, r *rig) {
			r.breakAll("PutRecord", fault)
			start, failed := time.Now(), make(chan error, 1)
			go func() { failed <- errOf(r.send(t.Context())) }()
			synctest.Wait()
			r.Close()
			require.ErrorIs(t, <-failed, syscall.ECONNRESET)
			require.ErrorIs(t, errOf(r.send(t.Context())), syscall.ECONNRESET)
			assert.Zero(t, time.Since(start))
		})
	}
}

func TestDynamoDBIsRouted(t *testing.T) {
	inVirtualTime(t, fake.Options{DynamoLatency: 4 * time.Millisecond}, func(t *testing.T, r *rig) {
		db, table, results := dynamodb.NewFromConfig(r.Config("a")), aws.String("leases"), r.record()
		key := map[string]dynamotypes.AttributeValue{"id": &dynamotypes.AttributeValueMemberS{Value: "x"}}
		get := &dynamodb.GetItemInput{TableName: table, Key: key}
		start := time.Now()
		requireCode(t, notFound, errOf(db.GetItem(t.Context(), get)))
		assert.Equal(t, 4*time.Millisecond, time.Since(start))
		require.NoError(t, errOf(db.CreateTable(t.Context(), &dynamodb.CreateTableInput{
			TableName: table, BillingMode: "PAY_PER_REQUEST",
			KeySchema:            []dynamotypes.KeySchemaElement{{AttributeName: aws.String("id"), KeyType: "HASH"}},
			AttributeDefinitions: []dynamotypes.AttributeDefinition{{AttributeName: aws.String("id"), AttributeType: "S"}},
		})))
		require.NoError(t, errOf(db.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: table, Item: key})))
		fresh, err := db.GetItem(t.Context(), get)
		require.NoError(t, err)
		assert.Equal(t, key, fresh.Item)
		r.breakAll("GetItem", fake.Fault{Stale: true})
		stale, err := db.GetItem(t.Context(), get)
		require.NoError(t, err)
		assert.Empty(t, stale.Item)

		got := results()
		assert.Equal(t, []string{"leases", notFound}, []string{got[0].Table, got[0].Code})
		assert.Equal(t, []float64{1, 0.5}, []float64{got[2].WriteUnits, got[3].ReadUnits})
	})
}

func TestLoopbackCarriesFaults(t *testing.T) {
	r := newLoopbackRig(t)
	results := r.record()
	require.NoError(t, errOf(r.send(t.Context())))
	assert.Equal(t, "a", results()[0].Caller)
	assert.Equal(t, []string{"x"}, payloads(r.read(r.oldest()).Records))

	for how, stored := range map[fake.Break]int{fake.Reset: 0, fake.ReplyReset: 1, fake.HalfBodyEOF: 1} {
		before, remove := len(r.held()), r.breakAll("PutRecord", fake.Fault{Break: how})
		require.Error(t, errOf(r.send(t.Context())))
		assert.Len(t, r.held(), before+stored)
		remove()
	}

	r.breakAll("PutRecord", fake.Fault{Break: fake.Silence})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Observe(func(fake.Result) { cancel() })
	require.ErrorIs(t, errOf(r.send(ctx)), context.Canceled)
}
