package integration

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	conditionFailed = "ConditionalCheckFailedException"
	validation      = "ValidationException"
	notFound        = "ResourceNotFoundException"
)

var (
	sampleKey  = doc{"pk": "p", "sk": "a"}
	sampleItem = sampleKey.with(doc{
		"n": 5, "s": "abc", "b": []byte{1, 2}, "yes": true, "nothing": nil, "a.b": 1, "owner": "a",
		"ss": stringSet{"a", "b"}, "ns": numberSet{"1"}, "bs": binarySet{{1}},
		"l": list{1, "a", 3}, "m": doc{"x": 1, "y": doc{"z": "a"}},
	})
)

func conformWithSample(t *testing.T, test func(*testing.T, backend, testTable)) {
	conform(t, func(t *testing.T, b backend) {
		table := newTestTable(t, b, types.ScalarAttributeTypeS)
		table.put(sampleItem)
		test(t, b, table)
	})
}

func TestDynamoConditions(t *testing.T) {
	outcomes := map[string][]string{
		succeeded: {
			"n = :5", "#n = :five", "n <> :1", "n <> :text5", "absent <> :1", "n < :10", "n <= :5", "n >= :5", ":half < n",
			"s > :ab", "s < :b", "b > :byte", "yes = :true", "nothing = :null", "ss = :setBA", "#dotted = :1", "#owner = :a",
			"n BETWEEN :5 AND :10", "n between :1 and :5", "n IN (:1, :5)", "m.x = l[0]", "m.y.z = :a",
			"attribute_exists(nothing)", "attribute_not_exists(m.q.r)", "attribute_not_exists(l[3])", "attribute_type(n, :N)",
			"begins_with(s, :ab)", "begins_with(b, :byte)", "contains(s, :b)", "contains(ss, :a)", "contains(l, :3)",
			"size(s) = :3", "size(l) = :3", "size(m) = :2", "size(ss) = :2", "size(b) = :2",
			"n = :5 OR n = :1 AND n = :2", "NOT n = :1 AND s = :abc", "NOT absent < :1", "((n = :5) AND (s = :abc))",
		},
		conditionFailed: {
			"n = :1", "n = :text5", "n <> :5", "n < :5", "n > :5", "n >= :text5", "absent = :1", "absent < :1", "absent = :null",
			"ss = :setA", "a.b = :1", "n BETWEEN :9 AND :10", "n BETWEEN :1 AND :3", "n IN (:1, :2)", "ss[0] = :a",
			"attribute_exists(absent)", "attribute_not_exists(m.y)", "attribute_type(s, :N)",
			"begins_with(s, :b)", "begins_with(n, :text5)", "contains(ss, :ab)", "size(absent) = :0",
			"(n = :5 OR n = :1) AND n = :2", "NOT n = :5 AND n = :1", "NOT (n = :1 OR n = :5)",
		},
		validation: {
			"n", "n =", "n == :5", "n = 5", "n = :5 AND", "(n = :5", "((n = :5))", "n = n", "n + :1 = :5", "l[x] = :1",
			"owner = :a", "m.Status = :a", "#undefined = :1", "n = :undefined", "n = :5 OR n = :undefined",
			"n BETWEEN :10 AND :1", "n BETWEEN :1 AND :a", "begins_with(s, :1)", "begins_with(s)", "attribute_type(n, :a)",
			"attribute_exists(:a)", "ATTRIBUTE_EXISTS(n)", "size(s)", "if_not_exists(n, :1) = :5",
		},
	}
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		for want, conditions := range outcomes {
			for _, condition := range conditions {
				assert.Equal(t, want, errorCode(table.update(sampleKey, "REMOVE absent", condition)), condition)
			}
		}
	})
}

func TestDynamoUpdates(t *testing.T) {
	results := map[string]doc{
		"SET n = :1, fresh = :map":                        sampleItem.with(doc{"n": 1, "fresh": knownValues[":map"]}),
		"SET n = n + :half":                               sampleItem.with(doc{"n": decimal("5.5")}),
		"SET n = :1 - n":                                  sampleItem.with(doc{"n": -4}),
		"SET n = :max - :max":                             sampleItem.with(doc{"n": 0}),
		"SET n = if_not_exists(n, :0) + :1":               sampleItem.with(doc{"n": 6}),
		"SET fresh = if_not_exists(fresh, :0) + :1":       sampleItem.with(doc{"fresh": 1}),
		"SET #dotted = :2":                                sampleItem.with(doc{"a.b": 2}),
		"SET m.y.z = :b, m.w = :1 REMOVE m.x":             sampleItem.with(doc{"m": doc{"w": 1, "y": doc{"z": "b"}}}),
		"SET l[1] = :2, l[7] = :9":                        sampleItem.with(doc{"l": list{1, 2, 3, 9}}),
		"SET l = list_append(:list, l)":                   sampleItem.with(doc{"l": list{9, 1, "a", 3}}),
		"REMOVE l[1]":                                     sampleItem.with(doc{"l": list{1, 3}}),
		"remove n, absent, l[9]":                          sampleItem.without("n"),
		"ADD n :2, fresh :3":                              sampleItem.with(doc{"n": 7, "fresh": 3}),
		"ADD ss :setBC, fresh :setA":                      sampleItem.with(doc{"ss": stringSet{"a", "b", "c"}, "fresh": stringSet{"a"}}),
		"DELETE ss :setBC, absent :setA":                  sampleItem.with(doc{"ss": stringSet{"a"}}),
		"DELETE ss :setBA":                                sampleItem.without("ss"),
		"REMOVE s ADD n :1 SET b = :byte DELETE ss :setA": sampleItem.without("s").with(doc{"n": 6, "b": []byte{1}, "ss": stringSet{"b"}}),
	}
	rejected := []string{
		"n = :1", "SET", "SET n = :1,", "SET n = :1 SET s = :a", "SET n = n + :1 + :1", "SET n = size(s)", "ADD n n",
		"SET pk = :a", "REMOVE sk", "SET #pk = :p", "SET owner = :a",
		"SET n = :1, #n = :2", "SET m.x = :1 REMOVE m", "SET m.x = :1, m[0] = :1",
		"SET absent.x = :1", "SET s.x = :1", "SET m[0] = :1", "SET n = absent", "SET n = absent + :1",
		"SET n = s + :1", "SET n = n + :a", "SET l = list_append(l, :1)", "SET s = :a, n = list_append(n, :list)",
		"ADD s :1", "ADD s :a", "ADD ns :setA", "DELETE ss :a", "DELETE ns :setA",
	}
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		for update, want := range results {
			assert.NoError(t, table.update(sampleKey, update, ""), update)
			assert.Equal(t, want.encode(), table.get(sampleKey), update)
			table.put(sampleItem)
		}
		for _, update := range rejected {
			assert.Equal(t, validation, errorCode(table.update(sampleKey, update, "")), update)
		}
		assert.Equal(t, sampleItem.encode(), table.get(sampleKey), "a rejected update changes nothing")
	})
}

func TestDynamoUpdateSeesTheItemAsItWas(t *testing.T) {
	conformWithSample(t, func(t *testing.T, b backend, table testTable) {
		require.NoError(t, table.update(sampleKey, "SET n = s, s = n", ""))
		assert.Equal(t, sampleItem.with(doc{"n": "abc", "s": 5}).encode(), table.get(sampleKey))

		require.NoError(t, table.update(sampleKey, "REMOVE l[0], l[1]", ""))
		b.expect(t, removalsUseOldIndexes, assert.ObjectsAreEqual(attributeValue(list{3}), table.get(sampleKey)["l"]))
	})
}

func TestDynamoRejectsUnusedPlaceholders(t *testing.T) {
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		for _, unused := range []string{"#n", ":2"} {
			in := table.updateInput(sampleKey, "SET n = :1", "")
			in.ExpressionAttributeNames, in.ExpressionAttributeValues = placeholders(":1 " + unused)
			_, err := table.client.UpdateItem(t.Context(), in)
			assert.Equal(t, validation, errorCode(err), unused)
		}
	})
}

func TestDynamoProjections(t *testing.T) {
	conformWithSample(t, func(t *testing.T, _ backend, table testTable) {
		in := &dynamodb.GetItemInput{TableName: table.name, Key: sampleKey.encode(), ConsistentRead: new(true)}
		in.ProjectionExpression = new("n, absent, m.y.z, l[2], l[0]")
		out, err := table.client.GetItem(t.Context(), in)
		require.NoError(t, err)
		assert.Equal(t, doc{"n": 5, "m": doc{"y": doc{"z": "a"}}, "l": list{1, 3}}.encode(), out.Item)

		in.ProjectionExpression = new("m, m.x")
		_, err = table.client.GetItem(t.Context(), in)
		assert.Equal(t, validation, errorCode(err))
	})
}

func TestDynamoReturnValues(t *testing.T) {
	conformWithSample(t, func(t *testing.T, b backend, table testTable) {
		for mode, want := range map[types.ReturnValue]doc{
			types.ReturnValueNone:       nil,
			types.ReturnValueAllOld:     sampleItem,
			types.ReturnValueAllNew:     sampleItem.without("s").with(doc{"n": 1, "fresh": 2}),
			types.ReturnValueUpdatedOld: {"n": 5, "s": "abc"},
			types.ReturnValueUpdatedNew: {"n": 1, "fresh": 2},
		} {
			in := table.updateInput(sampleKey, "SET n = :1, fresh = :2 REMOVE s", "")
			in.ReturnValues = mode
			out, err := table.client.UpdateItem(t.Context(), in)
			require.NoError(t, err)
			assert.Equal(t, want.encode(), out.Attributes, mode)
			table.put(sampleItem)
		}

		in := &dynamodb.DeleteItemInput{TableName: table.name, Key: sampleKey.encode(), ReturnValues: types.ReturnValueAllOld}
		for _, want := range []doc{sampleItem, nil} {
			out, err := table.client.DeleteItem(t.Context(), in)
			require.NoError(t, err)
			assert.Equal(t, want.encode(), out.Attributes)
		}

		in.ReturnValues = types.ReturnValueAllNew
		_, err := table.client.DeleteItem(t.Context(), in)
		b.expect(t, returnValuesOfDelete, errorCode(err) == validation)
	})
}

func TestDynamoFailedConditionReturnsTheItem(t *testing.T) {
	conformWithSample(t, func(t *testing.T, b backend, table testTable) {
		in := table.updateInput(sampleKey, "SET n = :1", "n = :2")
		var failure *types.ConditionalCheckFailedException
		_, err := table.client.UpdateItem(t.Context(), in)
		require.ErrorAs(t, err, &failure)
		assert.Empty(t, failure.Item)

		in.ReturnValuesOnConditionCheckFailure = types.ReturnValuesOnConditionCheckFailureAllOld
		_, err = table.client.UpdateItem(t.Context(), in)
		require.ErrorAs(t, err, &failure)
		b.expect(t, itemOnFailedCondition, assert.ObjectsAreEqual(sampleItem.encode(), failure.Item))
	})
}
