package tablestream

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = ` { "Records" : [ { "eventName" : "MODIFY", "userIdentity" : null, "new" : [1, {"a": null}],
	"dynamodb" : { "SequenceNumber" : "000000000000000000042", "OldImage" : null,
		"ApproximateCreationDateTime" : 1.4794997409E9,
		"Keys" : { "b" : { "N" : "1.50" }, "a" : { "B" : "\/w==" } }, "NewImage" : { "x" : { "S" : "\u00e9" } } } } ],
	"NextShardIterator" : "next" } `

func TestAReplyIsDecodedHoweverItArrives(t *testing.T) {
	var p padding
	for _, length := range []int64{-1, 1, 7, int64(len(sample))} {
		r, err := newDecoder("arn", &p).decode(iotest.HalfReader(strings.NewReader(sample)), length)
		require.NoError(t, err)
		require.Len(t, r.records, 1)
		got := r.records[0]
		assert.JSONEq(t, `{"eventName":"MODIFY","new":[1,{"a":null}],"eventSourceARN":"arn","dynamodb":{
			"SequenceNumber":"000000000000000000042","ApproximateCreationDateTime":1479499740,
			"Keys":{"b":{"N":"1.50"},"a":{"B":"/w=="}},"NewImage":{"x":{"S":"é"}}}}`, string(got.Data))
		assert.Equal(t, `{"a":{"B":"/w=="},"b":{"N":"1.5"}}`, got.Key)
		assert.Equal(t, "42", got.Sequence)
		assert.Equal(t, "000000000000000000042", p.restore(got.Sequence))
		assert.Equal(t, int64(1479499740), got.Arrival.Unix())
		assert.Equal(t, "next", r.nextIterator)
	}
}

func TestNoPartOfAReplyIsTakenForAWholeOne(t *testing.T) {
	whole := strings.TrimSpace(sample)
	for n := range len(whole) {
		_, err := newDecoder("arn", &padding{}).decode(strings.NewReader(whole[:n]), -1)
		require.Error(t, err, whole[:n])
	}
	for _, field := range []string{"SequenceNumber", "Keys", "dynamodb"} {
		_, err := newDecoder("arn", &padding{}).decode(strings.NewReader(strings.Replace(whole, field, "other", 1)), -1)
		assert.ErrorIs(t, err, errBadRecord, field)
	}
}

// Users store partition keys, so these must never change.
func TestTheTextOfAKey(t *testing.T) {
	for keys, want := range map[string]string{
		`{"id":{"S":"1"}}`:                   `{"id":{"S":"1"}}`,
		`{"id":{"N":"1"}}`:                   `{"id":{"N":"1"}}`,
		`{"id":{"N":"+001.000"}}`:            `{"id":{"N":"1"}}`,
		`{"id":{"N":"-12E-3"}}`:              `{"id":{"N":"-0.012"}}`,
		`{"id":{"N":"1e2"}}`:                 `{"id":{"N":"100"}}`,
		`{"id":{"N":"-0.0"}}`:                `{"id":{"N":"0"}}`,
		`{"z":{"S":"a"},"é":{"S":"\u00e9"}}`: `{"z":{"S":"a"},"é":{"S":"é"}}`,
		`{"id":{"S":"a\"},\"b\\\n<"}}`:       `{"id":{"S":"a\"},\"b\\\u000a<"}}`,
	} {
		got, err := new(keyWriter).text([]byte(keys))
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.True(t, json.Valid([]byte(got)))
	}
}
