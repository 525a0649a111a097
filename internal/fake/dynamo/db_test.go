package dynamo_test

// Expressions, paging and most errors are tested by the conformance suite in internal/suites/integration.
// These tests cover what no outside server can confirm.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

const (
	definition = `"BillingMode":"PAY_PER_REQUEST",
		"KeySchema":[{"AttributeName":"pk","KeyType":"HASH"},{"AttributeName":"sk","KeyType":"RANGE"}],
		"AttributeDefinitions":[{"AttributeName":"pk","AttributeType":"S"},{"AttributeName":"sk","AttributeType":"S"}]`
	keyA      = `"Key":{"pk":{"S":"p"},"sk":{"S":"a"}}`
	partition = `"KeyConditionExpression":"pk = :p","ExpressionAttributeValues":{":p":{"S":"p"}}`
)

func body(fields string) []byte {
	return []byte(`{` + strings.TrimPrefix(fields+`,"TableName":"leases"}`, ","))
}

func item(sortKey, attributes string) string {
	return `"Item":{"pk":{"S":"p"},"sk":{"S":"` + sortKey + `"},` + attributes + `}`
}

func padding(bytes int) string { return `"v":{"S":"` + strings.Repeat("x", bytes) + `"}` }

func must(t testing.TB, db *dynamo.DB, op, fields string) dynamo.Reply {
	t.Helper()
	reply := db.Handle(op, body(fields), false)
	require.Equal(t, http.StatusOK, reply.Status, "%s", reply.Body)
	return reply
}

func newDB(t testing.TB, options dynamo.Options) *dynamo.DB {
	db := dynamo.New(options)
	must(t, db, "CreateTable", definition)
	return db
}

func assertFails(t *testing.T, reply dynamo.Reply, want string) {
	t.Helper()
	assert.Equal(t, http.StatusBadRequest, reply.Status)
	assert.Contains(t, string(reply.Body), want)
	assert.True(t, json.Valid(reply.Body))
}

func TestTableIsUsableOnlyWhileActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDB(t, dynamo.Options{CreateDelay: time.Second})
		time.Sleep(time.Second - time.Nanosecond)
		assert.Contains(t, string(must(t, db, "DescribeTable", "").Body), `"CREATING"`)
		assertFails(t, db.Handle("GetItem", body(keyA), false), "ResourceNotFoundException")
		assertFails(t, db.Handle("DeleteTable", body(""), false), "ResourceInUseException")

		time.Sleep(time.Nanosecond)
		assert.Contains(t, string(must(t, db, "DescribeTable", "").Body), `"ACTIVE"`)
		must(t, db, "GetItem", keyA)

		db.SetTableStatus("leases", "DELETING")
		assert.Contains(t, string(must(t, db, "DescribeTable", "").Body), `"DELETING"`)
		assertFails(t, db.Handle("GetItem", body(keyA), false), "ResourceNotFoundException")
	})
}

func TestStaleReadsSeeThePreviousVersion(t *testing.T) {
	db := newDB(t, dynamo.Options{})
	stale := func(op, fields string) string { return string(db.Handle(op, body(fields), true).Body) }

	must(t, db, "PutItem", item("a", `"m":{"M":{"v":{"S":"first"}}}`))
	assert.JSONEq(t, `{}`, stale("GetItem", keyA))

	must(t, db, "UpdateItem", keyA+`,"UpdateExpression":"SET m.v = :v","ExpressionAttributeValues":{":v":{"S":"second"}}`)
	assert.Contains(t, stale("GetItem", keyA), "first")
	assert.Contains(t, stale("Query", partition), "first")
	assert.Contains(t, stale("GetItem", keyA+`,"ConsistentRead":true`), "second")

	must(t, db, "DeleteItem", keyA)
	assert.Contains(t, stale("Scan", ""), "second")
	assert.JSONEq(t, `{"Count":0,"ScannedCount":0,"Items":[]}`, string(must(t, db, "Scan", "").Body))
}

func TestBilling(t *testing.T) {
	const overhead = len("pk" + "p" + "sk" + "a" + "v")
	db := newDB(t, dynamo.Options{})
	for i, step := range []struct {
		op, fields  string
		read, write float64
	}{
		{"GetItem", keyA, 0.5, 0},
		{"DeleteItem", keyA, 0, 1},
		{"DeleteItem", keyA + `,"ConditionExpression":"attribute_exists(pk)"`, 0, 1},
		{"PutItem", item("a", padding(1024-overhead)), 0, 1},
		{"PutItem", item("a", padding(1025-overhead)), 0, 2},
		{"PutItem", item("b", padding(3072-overhead)), 0, 3},
		{"Query", partition + `,"ConsistentRead":true,"Select":"COUNT"`, 2, 0},
		{"Scan", `"FilterExpression":"attribute_exists(absent)"`, 1, 0},
		{"DeleteItem", keyA + `,"ConditionExpression":"attribute_not_exists(pk)"`, 0, 2},
		{"UpdateItem", keyA + `,"UpdateExpression":"REMOVE v"`, 0, 2},
		{"Query", partition + `,"ConsistentRead":true`, 1, 0},
		{"UpdateItem", keyA + `,"UpdateExpression":"REMOVE pk"`, 0, 0},
	} {
		reply := db.Handle(step.op, body(step.fields), false)
		assert.Equal(t, []float64{step.read, step.write}, []float64{reply.ReadUnits, reply.WriteUnits}, "step %d", i)
	}
}

func TestPageItemsCapsAPage(t *testing.T) {
	db := newDB(t, dynamo.Options{PageItems: 2})
	for _, sortKey := range []string{"c", "a", "b"} {
		must(t, db, "PutItem", item(sortKey, padding(1)))
	}
	assert.JSONEq(t, `{"Count":2,"ScannedCount":2,"LastEvaluatedKey":{"pk":{"S":"p"},"sk":{"S":"b"}}}`,
		string(must(t, db, "Query", partition+`,"Select":"COUNT","Limit":3`).Body))
}

func TestOnWriteSeesAppliedWrites(t *testing.T) {
	db := newDB(t, dynamo.Options{})
	var seen [][2]dynamo.Item
	db.OnWrite(func(table string, before, after dynamo.Item) {
		assert.Equal(t, "leases", table)
		seen = append(seen, [2]dynamo.Item{before, after})
	})
	must(t, db, "PutItem", item("a", `"n":{"N":"1"},"m":{"M":{"ok":{"BOOL":true}}},"ss":{"SS":["y","x"]},"b":{"B":"AQ=="}`))
	must(t, db, "UpdateItem", keyA+`,"UpdateExpression":"ADD n :n","ExpressionAttributeValues":{":n":{"N":"0.5"}}`)
	assertFails(t, db.Handle("DeleteItem", body(keyA+`,"ConditionExpression":"attribute_exists(x)"`), false), "ConditionalCheckFailed")
	must(t, db, "DeleteItem", keyA)
	must(t, db, "DeleteItem", keyA)

	require.Len(t, seen, 3)
	first, second := seen[0][1], seen[1][1]
	assert.Equal(t, [][2]dynamo.Item{{nil, first}, {first, second}, {second, nil}}, seen)
	assert.Equal(t, int64(1), first.Int("n"))
	assert.Equal(t, 1.5, second.Float("n"))
	assert.Equal(t, "a", first.String("sk"))
	assert.Empty(t, first.String("n"))
	assert.True(t, first.Map("m").Bool("ok"))
	assert.Equal(t, []string{"x", "y"}, first.Strings("ss"))
	assert.Equal(t, []byte{1}, first.Bytes("b"))
	assert.False(t, first.Has("absent"))
}

func TestDumpAndLoad(t *testing.T) {
	items := []string{item("a", `"l":{"L":[{"NULL":true},{"BS":["AQ=="]}]}`), item("b", `"n":{"NS":["1e2","3"]}`)}
	forward, backward := newDB(t, dynamo.Options{}), newDB(t, dynamo.Options{})
	for i := range items {
		must(t, forward, "PutItem", items[i])
		must(t, backward, "PutItem", items[len(items)-1-i])
	}
	dump := string(forward.Dump())
	assert.Equal(t, dump, string(backward.Dump()))
	assert.Contains(t, dump, `{"n":{"NS":["3","100"]},"pk":{"S":"p"},"sk":{"S":"b"}}`+"\n")

	loaded := dynamo.New(dynamo.Options{CreateDelay: time.Hour})
	require.NoError(t, loaded.Load([]byte(dump)))
	assert.Equal(t, must(t, forward, "Scan", ""), must(t, loaded, "Scan", ""))

	require.ErrorContains(t, loaded.Load([]byte(strings.Replace(dump, `"sk":{"S":"b"}`, `"sk":{"N":"1"}`, 1))), `"leases"`)
	require.Error(t, loaded.Load([]byte(dump[:len(dump)/2])))
	assert.Equal(t, dump, string(loaded.Dump()))
}

func TestRejectsWhatItDoesNotUnderstand(t *testing.T) {
	db := newDB(t, dynamo.Options{})
	for _, c := range []struct{ op, fields, want string }{
		{"TransactWriteItems", "", "UnknownOperationException"},
		{"Query", partition + `,"IndexName":"byOwner"`, "IndexName is not supported"},
		{"GetItem", keyA + `,"Limit":1`, "Limit is not supported"},
		{"GetItem", `"Key":[`, "SerializationException"},
		{"GetItem", keyA + `,"ExpressionAttributeNames":{}`, "must not be empty"},
		{"PutItem", item("a", `"v":{}`), "exactly one"},
		{"PutItem", item("a", `"v":{"S":"1","N":"1"}`), "exactly one"},
		{"PutItem", item("a", `"v":`+strings.Repeat(`{"L":[`, 33)+strings.Repeat(`]}`, 33)), "Nesting"},
		{"UpdateItem", keyA + `,"UpdateExpression":""`, "Syntax error"},
		{"UpdateItem", keyA + `,"UpdateExpression":"SET n = :n + :n","ExpressionAttributeValues":{":n":{"N":"` + strings.Repeat("9", 38) + `"}}`, "38 significant"},
	} {
		assertFails(t, db.Handle(c.op, body(c.fields), false), c.want)
	}
}

func TestTableOf(t *testing.T) {
	assert.Equal(t, "leases", dynamo.TableOf(body(`"Item":{"TableName":{"S":"other"}}`)))
	assert.Equal(t, "leases", dynamo.TableOf([]byte(`{"TableName":"arn:aws:dynamodb:us-east-1:000000000000:table/leases"}`)))
	assert.Empty(t, dynamo.TableOf([]byte(`{"Table`)))
}

func TestAnyExpressionGetsAnAnswer(t *testing.T) {
	db := newDB(t, dynamo.Options{})
	tokens := strings.Fields(`pk sk l m :v :v :v # : . , ( ) [ ] [0] = <> < + AND OR NOT BETWEEN IN SET REMOVE ADD DELETE
		size( begins_with( attribute_exists( if_not_exists( list_append( é`)
	rapid.Check(t, func(t *rapid.T) {
		expression := strings.Join(rapid.SliceOfN(rapid.SampledFrom(tokens), 0, 8).Draw(t, "tokens"), " ")
		for _, use := range [][2]string{
			{"UpdateItem", keyA + `,"UpdateExpression":"SET `}, {"UpdateItem", keyA + `,"UpdateExpression":"SET l = `},
			{"DeleteItem", keyA + `,"ConditionExpression":"`}, {"Query", `"KeyConditionExpression":"pk = :v AND `},
		} {
			reply := db.Handle(use[0], body(use[1]+expression+`","ExpressionAttributeValues":{":v":{"S":"p"}}`), false)
			require.True(t, json.Valid(reply.Body))
			require.NotContains(t, string(reply.Body), "SerializationException")
		}
	})
}

// BenchmarkPartitionSize shows how the cost of a call grows from a small partition to a large one.
func BenchmarkPartitionSize(b *testing.B) {
	for _, rows := range []int{100, 10_000} {
		db := newDB(b, dynamo.Options{})
		for i := range rows {
			must(b, db, "PutItem", item(fmt.Sprint("b", i), padding(64)))
		}
		for _, call := range [][2]string{
			{"UpdateItem", keyA + `,"UpdateExpression":"ADD n :n","ConditionExpression":"attribute_not_exists(v)","ExpressionAttributeValues":{":n":{"N":"1"}}`},
			{"Query", partition},
		} {
			b.Run(fmt.Sprintf("%s/rows=%d", call[0], rows), func(b *testing.B) {
				must(b, db, call[0], call[1])
				request := body(call[1])
				for b.Loop() {
					db.Handle(call[0], request, false)
				}
			})
		}
	}
}
