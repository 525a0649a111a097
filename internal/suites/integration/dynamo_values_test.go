package integration

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"
)

// Shorthand for attribute values. Go's strings, ints, bytes, bools and nil stand for themselves.
type (
	doc       map[string]any
	list      []any
	decimal   string
	stringSet []string
	numberSet []string
	binarySet [][]byte
)

func (d doc) with(changes doc) doc {
	merged := maps.Clone(d)
	maps.Copy(merged, changes)
	return merged
}

func (d doc) without(names ...string) doc {
	rest := maps.Clone(d)
	for _, name := range names {
		delete(rest, name)
	}
	return rest
}

func (d doc) encode() map[string]types.AttributeValue {
	if d == nil {
		return nil
	}
	item := map[string]types.AttributeValue{}
	for name, v := range d {
		item[name] = attributeValue(v)
	}
	return item
}

func attributeValue(v any) types.AttributeValue {
	switch v := v.(type) {
	case nil:
		return &types.AttributeValueMemberNULL{Value: true}
	case string:
		return &types.AttributeValueMemberS{Value: v}
	case int:
		return &types.AttributeValueMemberN{Value: strconv.Itoa(v)}
	case decimal:
		return &types.AttributeValueMemberN{Value: string(v)}
	case []byte:
		return &types.AttributeValueMemberB{Value: v}
	case bool:
		return &types.AttributeValueMemberBOOL{Value: v}
	case stringSet:
		return &types.AttributeValueMemberSS{Value: v}
	case numberSet:
		return &types.AttributeValueMemberNS{Value: v}
	case binarySet:
		return &types.AttributeValueMemberBS{Value: v}
	case doc:
		return &types.AttributeValueMemberM{Value: v.encode()}
	case list:
		elements := make([]types.AttributeValue, len(v))
		for i := range v {
			elements[i] = attributeValue(v[i])
		}
		return &types.AttributeValueMemberL{Value: elements}
	}
	panic(fmt.Sprintf("no attribute type for %T", v))
}

// The placeholders that expressions in this suite can use.
var (
	knownNames  = map[string]string{"#n": "n", "#pk": "pk", "#dotted": "a.b", "#owner": "owner"}
	knownValues = doc{
		":0": 0, ":1": 1, ":2": 2, ":3": 3, ":5": 5, ":9": 9, ":10": 10,
		":half": decimal("0.5"), ":five": decimal("0.50e1"), ":max": decimal(strings.Repeat("9", 38)),
		":p": "p", ":a": "a", ":ab": "ab", ":abc": "abc", ":b": "b", ":text5": "5", ":N": "N",
		":true": true, ":null": nil, ":byte": []byte{1}, ":list": list{9}, ":map": doc{"x": 1, "y": doc{"z": "a"}},
		":setA": stringSet{"a"}, ":setBA": stringSet{"b", "a"}, ":setBC": stringSet{"b", "c"},
	}
	placeholderSyntax = regexp.MustCompile(`[#:]\w+`)
)

// placeholders returns the known placeholders in an expression, since unused ones are an error.
func placeholders(expression string) (map[string]string, map[string]types.AttributeValue) {
	used := placeholderSyntax.FindAllString(expression, -1)
	return pick(knownNames, used), pick(knownValues.encode(), used)
}

func pick[V any](all map[string]V, keys []string) map[string]V {
	picked := maps.Clone(all)
	maps.DeleteFunc(picked, func(key string, _ V) bool { return !slices.Contains(keys, key) })
	if len(picked) == 0 {
		return nil
	}
	return picked
}

// testTable has the partition key pk, a string, and the sort key sk.
type testTable struct {
	t      *testing.T
	client *dynamodb.Client
	name   *string
}

func tableDefinition(name *string, sortKey types.ScalarAttributeType) *dynamodb.CreateTableInput {
	return &dynamodb.CreateTableInput{
		TableName:   name,
		BillingMode: types.BillingModePayPerRequest,
		KeySchema: []types.KeySchemaElement{
			{AttributeName: aws.String("pk"), KeyType: types.KeyTypeHash},
			{AttributeName: aws.String("sk"), KeyType: types.KeyTypeRange},
		},
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: aws.String("pk"), AttributeType: types.ScalarAttributeTypeS},
			{AttributeName: aws.String("sk"), AttributeType: sortKey},
		},
	}
}

func newTestTable(t *testing.T, b backend, sortKey types.ScalarAttributeType) testTable {
	tt := testTable{t: t, client: dynamodb.NewFromConfig(b.config), name: aws.String(uniqueName(t, b.tables))}
	_, err := tt.client.CreateTable(t.Context(), tableDefinition(tt.name, sortKey))
	require.NoError(t, err)
	waitUntil(t, "the table is active", func() bool {
		out, err := tt.client.DescribeTable(t.Context(), &dynamodb.DescribeTableInput{TableName: tt.name})
		if errorCode(err) == notFound { // DescribeTable is eventually consistent
			return false
		}
		require.NoError(t, err)
		return out.Table.TableStatus == types.TableStatusActive
	})
	waitUntil(t, "the table's items can be found", func() bool {
		_, err := tt.client.Scan(t.Context(), &dynamodb.ScanInput{TableName: tt.name})
		return errorCode(err) != notFound
	})
	return tt
}

func (tt testTable) tryPut(item doc) error {
	_, err := tt.client.PutItem(tt.t.Context(), &dynamodb.PutItemInput{TableName: tt.name, Item: item.encode()})
	return err
}

func (tt testTable) put(item doc) { require.NoError(tt.t, tt.tryPut(item)) }

func (tt testTable) get(key doc) map[string]types.AttributeValue {
	out, err := tt.client.GetItem(tt.t.Context(), &dynamodb.GetItemInput{
		TableName: tt.name, Key: key.encode(), ConsistentRead: aws.Bool(true),
	})
	require.NoError(tt.t, err)
	for _, v := range out.Item {
		if set, ok := v.(*types.AttributeValueMemberSS); ok {
			slices.Sort(set.Value) // Sets come back in any order.
		}
	}
	return out.Item
}

func optional(expression string) *string {
	if expression == "" {
		return nil
	}
	return &expression
}

func (tt testTable) updateInput(key doc, update, condition string) *dynamodb.UpdateItemInput {
	names, values := placeholders(update + " " + condition)
	return &dynamodb.UpdateItemInput{
		TableName: tt.name, Key: key.encode(), UpdateExpression: optional(update), ConditionExpression: optional(condition),
		ExpressionAttributeNames: names, ExpressionAttributeValues: values,
	}
}

func (tt testTable) update(key doc, update, condition string) error {
	_, err := tt.client.UpdateItem(tt.t.Context(), tt.updateInput(key, update, condition))
	return err
}

func (tt testTable) queryInput(keyCondition, filter string) *dynamodb.QueryInput {
	names, values := placeholders(keyCondition + " " + filter)
	return &dynamodb.QueryInput{
		TableName: tt.name, KeyConditionExpression: &keyCondition, FilterExpression: optional(filter),
		ExpressionAttributeNames: names, ExpressionAttributeValues: values, ConsistentRead: aws.Bool(true),
	}
}

// queryPages returns the sort keys on each page of a query.
func (tt testTable) queryPages(in *dynamodb.QueryInput) (pages [][]string) {
	for paginator := dynamodb.NewQueryPaginator(tt.client, in); paginator.HasMorePages(); {
		out, err := paginator.NextPage(tt.t.Context())
		require.NoError(tt.t, err, *in.KeyConditionExpression)
		pages = append(pages, sortKeys(out.Items))
	}
	return pages
}

func sortKeys(items []map[string]types.AttributeValue) (keys []string) {
	for _, item := range items {
		switch sk := item["sk"].(type) {
		case *types.AttributeValueMemberS:
			keys = append(keys, sk.Value)
		case *types.AttributeValueMemberN:
			keys = append(keys, sk.Value)
		}
	}
	return keys
}
