package questions

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

// table is one question's own. All its items have one partition key.
type table struct {
	*dynamodb.Client
	name *string
}

func key(n int) map[string]types.AttributeValue {
	return map[string]types.AttributeValue{"pk": &types.AttributeValueMemberS{Value: "p"}, "sk": &types.AttributeValueMemberS{Value: strconv.Itoa(n)}}
}

func withoutDynamoRetries(o *dynamodb.Options) { o.Retryer = aws.NopRetryer{} }

// createTable returns as soon as the table is ACTIVE.
func (in *inquiry) createTable(ctx context.Context) (*table, error) {
	return in.createTableWith(ctx, nil)
}

func (in *inquiry) createTableWith(ctx context.Context, stream *types.StreamSpecification) (*table, error) {
	name, err := in.run.QuestionTables.Next()
	if err != nil {
		return nil, err
	}
	t := &table{dynamodb.NewFromConfig(in.config), &name}
	if _, err := t.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: t.name, BillingMode: types.BillingModePayPerRequest, StreamSpecification: stream,
		KeySchema: []types.KeySchemaElement{
			{AttributeName: new("pk"), KeyType: types.KeyTypeHash}, {AttributeName: new("sk"), KeyType: types.KeyTypeRange},
		},
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: new("pk"), AttributeType: types.ScalarAttributeTypeS}, {AttributeName: new("sk"), AttributeType: types.ScalarAttributeTypeS},
		},
	}); err != nil {
		return nil, err
	}
	return t, await(ctx, 100*time.Millisecond, func() (bool, error) {
		out, err := t.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: t.name})
		if isNotFound(err) {
			return false, nil
		}
		return err == nil && out.Table.TableStatus == types.TableStatusActive, err
	})
}

func isNotFound(err error) bool { return awscall.Code(err) == "ResourceNotFoundException" }

func (t *table) read(ctx context.Context, n int) error {
	_, err := t.GetItem(ctx, &dynamodb.GetItemInput{
		TableName: t.name, Key: key(n), ConsistentRead: new(true), ProjectionExpression: new("sk"),
	}, withoutDynamoRetries)
	return err
}

func (t *table) write(ctx context.Context, n int) error {
	_, err := t.UpdateItem(ctx, &dynamodb.UpdateItemInput{
		TableName: t.name, Key: key(n), UpdateExpression: new("ADD writes :one"),
		ExpressionAttributeValues: map[string]types.AttributeValue{":one": &types.AttributeValueMemberN{Value: "1"}},
	}, withoutDynamoRetries)
	return err
}

// newTable goes on after the first success, since calls reach different servers.
func (in *inquiry) newTable(ctx context.Context) error {
	t, err := in.createTable(ctx)
	if err != nil {
		return err
	}
	active := time.Now()
	var calls, notFound int
	var lastNotFound time.Duration
	if err := await(ctx, 100*time.Millisecond, func() (bool, error) {
		for _, call := range []func(context.Context, int) error{t.read, t.write} {
			calls++
			if err := call(ctx, 0); isNotFound(err) {
				notFound, lastNotFound = notFound+1, time.Since(active)
			} else if err != nil {
				return false, err
			}
		}
		return time.Since(active) > lastNotFound+10*time.Second, nil
	}); err != nil {
		return err
	}
	in.found("%d of the first %d reads and writes did not find it", notFound, calls)
	if notFound > 0 {
		in.found("the last of those was %s after ACTIVE", rounded(lastNotFound))
	}
	return nil
}

// A call is billed for its whole item, so large items reach a partition's limits with little traffic.
// The cost that `make test-aws` announces follows from these.
const (
	hotItems        = 8
	hotItemKiB      = 300
	hotWritesPerSec = 6
	hotReadsPerSec  = 64
	hotLimit        = 4 * time.Minute
)

func (in *inquiry) hotWrites(ctx context.Context) error {
	return in.hotKey(ctx, (*table).write, hotWritesPerSec, hotItemKiB)
}

func (in *inquiry) hotReads(ctx context.Context) error {
	return in.hotKey(ctx, (*table).read, hotReadsPerSec, hotItemKiB/4)
}

func (in *inquiry) hotKey(ctx context.Context, call func(*table, context.Context, int) error, perSecond, unitsPerCall int) error {
	t, err := in.createTable(ctx)
	if err != nil {
		return err
	}
	for n := range hotItems {
		item := key(n)
		item["filler"] = &types.AttributeValueMemberS{Value: strings.Repeat("x", hotItemKiB<<10-100)}
		if err := await(ctx, time.Second, func() (bool, error) {
			if _, err := t.PutItem(ctx, &dynamodb.PutItemInput{TableName: t.name, Item: item}); !isNotFound(err) {
				return true, err
			}
			return false, nil
		}); err != nil {
			return err
		}
		if err := retry.Sleep(ctx, 500*time.Millisecond); err != nil { // filling stays within the limit
			return err
		}
	}
	for done, total := time.Duration(0), min(in.watch, hotLimit); done < total; done += time.Minute {
		period := min(time.Minute, total-done)
		counts, err := offer(ctx, perSecond, period, func(n int) error { return call(t, ctx, n%hotItems) })
		if err != nil {
			return err
		}
		in.found("from %s to %s at %d units a second: %d%% of calls throttled", done, done+period, perSecond*unitsPerCall, 100*counts.throttled/counts.calls)
	}
	return nil
}
