package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDynamoTableLife(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		definition := tableDefinition(table.name, types.ScalarAttributeTypeS)
		describe := &dynamodb.DescribeTableInput{TableName: table.name}

		out, err := table.client.DescribeTable(t.Context(), describe)
		require.NoError(t, err)
		assert.Equal(t, definition.KeySchema, out.Table.KeySchema)
		assert.ElementsMatch(t, definition.AttributeDefinitions, out.Table.AttributeDefinitions)

		_, err = table.client.CreateTable(t.Context(), definition)
		assert.Equal(t, "ResourceInUseException", errorCode(err))

		_, err = table.client.DeleteTable(t.Context(), &dynamodb.DeleteTableInput{TableName: table.name})
		require.NoError(t, err)
		waitUntil(t, "the table is gone", func() bool {
			_, err := table.client.DescribeTable(t.Context(), describe)
			return errorCode(err) == notFound
		})
		assert.Equal(t, notFound, errorCode(table.tryPut(sampleItem)))

		definition.AttributeDefinitions = definition.AttributeDefinitions[:1]
		_, err = table.client.CreateTable(t.Context(), definition)
		assert.Equal(t, validation, errorCode(err), "a key attribute without a definition")
	})
}

func TestDynamoTags(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		out, err := table.client.DescribeTable(t.Context(), &dynamodb.DescribeTableInput{TableName: table.name})
		require.NoError(t, err)
		for _, team := range []string{"payments", "billing"} { // a key may be given again
			_, err = table.client.TagResource(t.Context(), &dynamodb.TagResourceInput{
				ResourceArn: out.Table.TableArn, Tags: []types.Tag{{Key: new("team"), Value: &team}},
			})
			require.NoError(t, err)
		}
	})
}

func TestDynamoItems(t *testing.T) {
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		assert.Equal(t, sampleItem.encode(), table.get(sampleKey))

		table.put(sampleKey.with(doc{"n": decimal("-01.2300e2"), "s": "", "l": list{}, "m": doc{}}))
		assert.Equal(t, sampleKey.with(doc{"n": -123, "s": "", "l": list{}, "m": doc{}}).encode(), table.get(sampleKey))

		otherKey := sampleKey.with(doc{"sk": "b"})
		assert.Equal(t, conditionFailed, errorCode(table.update(otherKey, "SET n = :1", "attribute_exists(pk)")))
		assert.Empty(t, table.get(otherKey))
		require.NoError(t, table.update(otherKey, "SET n = :1", ""))
		assert.Equal(t, otherKey.with(doc{"n": 1}).encode(), table.get(otherKey), "an update creates a missing item")
	})
}

func TestDynamoRejectsBadItems(t *testing.T) {
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		for problem, item := range map[string]doc{
			"no sort key":       {"pk": "p"},
			"wrong key type":    {"pk": "p", "sk": 1},
			"empty key":         {"pk": "", "sk": "a"},
			"long key":          {"pk": "p", "sk": strings.Repeat("k", 1025)},
			"empty set":         sampleKey.with(doc{"v": stringSet{}}),
			"duplicates in set": sampleKey.with(doc{"v": stringSet{"a", "a"}}),
			"39 digits":         sampleKey.with(doc{"v": decimal(strings.Repeat("1", 39))}),
			"number too large":  sampleKey.with(doc{"v": decimal("1e126")}),
			"number too small":  sampleKey.with(doc{"v": decimal("1e-131")}),
			"not a number":      sampleKey.with(doc{"v": decimal("1/2")}),
			"over 400 KB":       sampleKey.with(doc{"v": strings.Repeat("x", 400<<10)}),
		} {
			assert.Equal(t, validation, errorCode(table.tryPut(item)), problem)
		}
		for _, key := range []doc{{"pk": "p"}, {"pk": "p", "id": "a"}, sampleKey.with(doc{"n": 5})} {
			assert.Equal(t, validation, errorCode(table.update(key, "SET s = :a", "")), key)
		}
	})
}

func TestDynamoConsumedCapacity(t *testing.T) {
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		table.put(sampleKey.with(doc{"s": strings.Repeat("x", 9<<10)}))
		for consistent, want := range map[bool]float64{true: 3, false: 1.5} {
			out, err := table.client.GetItem(t.Context(), &dynamodb.GetItemInput{
				TableName: table.name, Key: sampleKey.encode(), ConsistentRead: &consistent,
				ReturnConsumedCapacity: types.ReturnConsumedCapacityTotal,
			})
			require.NoError(t, err)
			assert.Equal(t, want, *out.ConsumedCapacity.CapacityUnits)
		}
		for _, want := range []float64{10, 1} { // Shrinking an item is billed at its old size.
			in := table.updateInput(sampleKey, "SET s = :a", "")
			in.ReturnConsumedCapacity = types.ReturnConsumedCapacityTotal
			out, err := table.client.UpdateItem(t.Context(), in)
			require.NoError(t, err)
			assert.Equal(t, want, *out.ConsumedCapacity.CapacityUnits)
		}
	})
}

func TestDynamoKeyConditions(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		for _, pk := range []string{"o", "p", "pp"} {
			for _, sk := range []string{"b", "abc", "B", "a", "ab"} {
				table.put(doc{"pk": pk, "sk": sk})
			}
		}
		for condition, want := range map[string][]string{
			"pk = :p":                            {"B", "a", "ab", "abc", "b"},
			"pk = :a":                            nil,
			"sk = :ab AND #pk = :p":              {"ab"},
			"pk = :p AND sk < :ab":               {"B", "a"},
			"pk = :p AND sk <= :ab":              {"B", "a", "ab"},
			"pk = :p AND sk > :ab":               {"abc", "b"},
			"(pk = :p) AND (sk >= :ab)":          {"ab", "abc", "b"},
			"pk = :p AND sk BETWEEN :a AND :abc": {"a", "ab", "abc"},
			"pk = :p AND begins_with(sk, :ab)":   {"ab", "abc"},
		} {
			assert.Equal(t, [][]string{want}, table.queryPages(table.queryInput(condition, "")), condition)
		}
		for _, condition := range []string{
			"sk = :a", "pk > :p", "pk = :1", "pk = :p OR sk = :a", "pk = :p AND sk <> :a", "pk = :p AND n = :1",
			"pk = :p AND sk > :a AND sk < :b",
		} {
			_, err := table.client.Query(t.Context(), table.queryInput(condition, ""))
			assert.Equal(t, validation, errorCode(err), condition)
		}
		_, err := table.client.Query(t.Context(), table.queryInput("pk = :p", "sk = :a"))
		assert.Equal(t, validation, errorCode(err), "a filter on a key attribute")
	})
}

func TestDynamoPagesByLimit(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeN)
		for _, sk := range []int{10, -1, 9, 100, 2} {
			table.put(doc{"pk": "p", "sk": sk, "n": sk})
		}
		in := table.queryInput("pk = :p", "")
		in.Limit = new(int32(2))
		assert.Equal(t, [][]string{{"-1", "2"}, {"9", "10"}, {"100"}}, table.queryPages(in))
		in.ScanIndexForward = new(false)
		assert.Equal(t, [][]string{{"100", "10"}, {"9", "2"}, {"-1"}}, table.queryPages(in))

		in = table.queryInput("pk = :p", "n > :9")
		in.Limit = new(int32(2))
		assert.Equal(t, [][]string{nil, {"10"}, {"100"}}, table.queryPages(in), "the limit applies before the filter")

		in = table.queryInput("pk = :p", "")
		in.ExclusiveStartKey = doc{"pk": "p", "sk": 5}.encode()
		assert.Equal(t, [][]string{{"9", "10", "100"}}, table.queryPages(in), "the start key need not exist")

		table.put(doc{"pk": "q", "sk": 7, "n": 7})
		_, values := placeholders(":2")
		var scanned []string
		for pages := dynamodb.NewScanPaginator(table.client, &dynamodb.ScanInput{
			TableName: table.name, Limit: new(int32(2)), ConsistentRead: new(true),
			FilterExpression: new("n > :2"), ExpressionAttributeValues: values,
		}); pages.HasMorePages(); {
			out, err := pages.NextPage(t.Context())
			require.NoError(t, err)
			assert.LessOrEqual(t, out.ScannedCount, int32(2))
			scanned = append(scanned, sortKeys(out.Items)...)
		}
		assert.ElementsMatch(t, []string{"7", "9", "10", "100"}, scanned)
	})
}

func TestDynamoPagesByMegabyte(t *testing.T) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		keys := []string{"a", "b", "c", "d", "e"}
		for _, sk := range keys {
			table.put(doc{"pk": "p", "sk": sk, "s": strings.Repeat("x", 300<<10)})
		}
		in := table.queryInput("pk = :p", "")
		in.ProjectionExpression = new("sk")
		pages := table.queryPages(in)
		assert.Len(t, pages, 2)
		assert.Equal(t, keys, slices.Concat(pages...))
	})
}

func TestDynamoConditionalWritesHaveOneWinner(t *testing.T) {
	const writers, rounds = 8, 5
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		race := func(write func() error) {
			outcomes := make([]string, writers)
			var group sync.WaitGroup
			for i := range outcomes {
				group.Go(func() { outcomes[i] = errorCode(write()) })
			}
			group.Wait()
			assert.ElementsMatch(t, append(slices.Repeat([]string{conditionFailed}, writers-1), succeeded), outcomes)
		}
		for round := range rounds {
			key := doc{"pk": "p", "sk": fmt.Sprint(round)}
			race(func() error {
				_, err := table.client.PutItem(t.Context(), &dynamodb.PutItemInput{
					TableName: table.name, Item: key.with(doc{"n": 0}).encode(), ConditionExpression: new("attribute_not_exists(pk)"),
				})
				return err
			})
			race(func() error { return table.update(key, "ADD n :1", "n = :0") })
			assert.Equal(t, key.with(doc{"n": 1}).encode(), table.get(key))
			race(func() error {
				_, err := table.client.DeleteItem(t.Context(), &dynamodb.DeleteItemInput{
					TableName: table.name, Key: key.encode(), ConditionExpression: new("attribute_exists(pk)"),
				})
				return err
			})
		}
	})
}
