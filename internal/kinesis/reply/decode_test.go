package reply

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// acceptedRecords must be decoded without the SDK's help.
var acceptedRecords = []string{
	usualRecords(100),
	`{}`,
	`{"Data":""}`,
	`{"ApproximateArrivalTimestamp":9223372036.854}`,
	`{"ApproximateArrivalTimestamp":-1.5}`,
	`{"Data":"QQ==","Data":"Qg=="}`,
	`{"SequenceNumber":"1","EncryptionType":"KMS","PartitionKey":"ключ}","Data":"QQ==","ApproximateArrivalTimestamp":1700000000.123}`,
	" {\n\t\"Data\" : \"QUI=\" ,\r\n \"ApproximateArrivalTimestamp\" : 17e+8 } ",
	`{"Data":"\/\/\/\/\u0051Q==","PartitionKey":"a\"b\\\n\u00e9\ud83d\udd11"}`,
	`{"Data":"\/\/8="}`,
	`{"New":{"Data":[1,true,"}]"]},"data":7,"Data":"QUJD"}`,
	`{"ApproximateArrivalTimestamp":1700000000.1234567891}`,
	`{"ApproximateArrivalTimestamp":17000000001230e-4}`,
}

// declinedRecords are odd or invalid, and the SDK decides which.
var declinedRecords = []string{
	`null`, `7`, `[]`, ``, `{`, `{,}`, `{"Data":"QQ==",}`, `{"Data":"QQ=="]`, `}`,
	`{"Data":null,"PartitionKey":null,"SequenceNumber":null,"ApproximateArrivalTimestamp":null}`,
	`{"PartitionKey":"a","PartitionKey":"b","SequenceNumber":"1","SequenceNumber":null}`,
	`{"D\u0061ta":"QUJD"}`,
	`{"Data":"!","Data":"Qg=="}`,
	`{"Data":"QQ"}`, `{"Data":"===="}`, `{"Data":"QQ==QQ=="}`, `{"Data":1}`,
	`{"Data":"QUJ\\/"}`, `{"Data":"QUJD\"}`,
	`{"Data":"QUJD\r\n\r\nQUJD"}`,
	"{\"Data\":\"QUJD\r\n\r\nQUJD\"}",
	"{\"PartitionKey\":\"a\tb\"}",
	"{\"PartitionKey\":\"\xff\\n\"}",
	`{"PartitionKey":"\ud800\ud800\udc00"}`,
	`{"PartitionKey":"\x"}`, `{"PartitionKey":5}`, `{"EncryptionType":5}`,
	`{"ApproximateArrivalTimestamp":9223372036.856}`,
	`{"ApproximateArrivalTimestamp":-1700000000000}`,
	`{"ApproximateArrivalTimestamp":1e999}`,
	`{"ApproximateArrivalTimestamp":"2020"}`,
	`{"ApproximateArrivalTimestamp":01}`,
	`{"ApproximateArrivalTimestamp":1.}`,
	`{"ApproximateArrivalTimestamp":1e}`,
}

var oddBodies = []string{
	``, ` `, `null`, `{}`, `[]`, `{"Records":null}`, `{"Records":[]}`, `{"Records":{}}`,
	`{"Records":[{}]} trailing`, `{"Records":[{},]}`, `{"Records":[,{}]}`, `{"Records":[{} {}]}`, `{1:2,"Records":[{}]}`,
	`{"Records":[{"Data":"QQ=="}],"Records":[{"Data":"Qg=="},{}]}`,
	`{"Records":[{"Data":"QQ=="}],"Records":[]}`,
	`{"Records":[{"Data":"QQ=="}],"Records":null}`,
	`{"Records":null,"Records":[{"Data":"QQ=="}]}`,
	`{"Rec\u006frds":[{"Data":"QQ=="}]}`,
	`{"Records":[{"SequenceNumber":""}],"NextShardIterator":null,"MillisBehindLatest":null}`,
	`{"Other":{"Records":[{"Data":"QQ=="}]},"Records":[{}],"NextShardIterator":"a\/b"}`,
	`{"Records":[{}],"MillisBehindLatest":1.5}`,
	`{"Records":[],"MillisBehindLatest":9223372036854775808}`, `{"Records":[],"MillisBehindLatest":-0}`,
	`{"Records":[],"NextShardIterator":"a","NextShardIterator":null}`, `{"Records":[],"NextShardIterator":"\ud800"}`,
	`{"Records":[{}],"Rec\u006frds":[]}`, `{"Records":[],"ChildShards":[]}`, `{"Records":[],"ChildShards":7}`,
	`{"ChildShards":[{"ShardId":"b","ParentShards":["a"]}],"Records":[{}]}`,
}

func FuzzGet(f *testing.F) {
	for _, record := range slices.Concat(acceptedRecords, declinedRecords) {
		f.Add(envelope(record), uint8(0))
		f.Add(envelope(`{"Data":"QQ=="}`, record, `{"Data":"Qg=="}`), uint8(90))
	}
	for _, body := range oddBodies {
		f.Add([]byte(body), uint8(0))
	}
	f.Fuzz(func(t *testing.T, body []byte, edge uint8) {
		if edge > 0 { // Put the end of the first window that far into the body.
			body = append(bytes.Repeat([]byte(" "), windowSize-int(edge)), body...)
		}
		requireSameAsSDK(t, body)
	})
}

func TestWhatIsLeftToTheSDK(t *testing.T) {
	for _, record := range acceptedRecords {
		assert.Equal(t, 3, decodedHere(envelope(`{}`, record, `{}`)), record)
	}
	for _, record := range declinedRecords {
		assert.Equal(t, 1, decodedHere(envelope(`{}`, record, `{}`)), record)
	}
	assert.Equal(t, 2, decodedHere([]byte(` { "Other" : [ 1 ] , "Records" : [ { } , { } ] } `)))
}

func TestWindowCanEndAnywhere(t *testing.T) {
	const head = `{"Records":[{}`
	tail := `, ` + usualRecords(40) + ` ,{"Data" : "\/\/\/\/","PartitionKey":"}\"","ApproximateArrivalTimestamp":12.5}],"MillisBehindLatest":1}`
	for edge := range len(tail) + 1 {
		body := []byte(head + strings.Repeat(" ", windowSize-len(head)-edge) + tail)
		require.Equal(t, 3, decodedHere(body), "edge %d", edge)
		requireSameAsSDK(t, body)
	}
}

func TestLongReplies(t *testing.T) {
	many := usualRecords(slices.Repeat([]int{0, 1, 2, 100, 1024, 9000}, 40)...)
	for name, c := range map[string]struct {
		body []byte
		here int
	}{
		"mixed sizes":      {envelope(many), 240},
		"largest record":   {envelope(usualRecords(5, 10<<20, 5)), 3},
		"escaped slashes":  {bytes.ReplaceAll(envelope(many), []byte("/"), []byte(`\/`)), 240},
		"declined halfway": {envelope(many, "null", many), 240},
		"invalid halfway":  {envelope(many, `{"Data"}`, many), 240},
		"long preamble":    {[]byte(`{"Other":"` + strings.Repeat("x", windowSize) + `","Records":[` + many + `]}`), 0},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.here, decodedHere(c.body))
			requireSameAsSDK(t, c.body)
		})
	}
}

// Base64 is checked by vector code, so position matters.
func TestEveryByteInAString(t *testing.T) {
	for _, member := range []string{"Data", "PartitionKey", "SequenceNumber"} {
		for c := range 256 {
			text := bytes.Repeat([]byte("4"), 96)
			text[c%40] = byte(c)
			record := fmt.Sprintf(`{"%s":"%s"}`, member, text)
			requireSameAsSDK(t, envelope(record, `{"Data":"QQ=="}`))
		}
	}
}

func TestTimestampsRoundLikeTheSDK(t *testing.T) {
	numbers := rapid.StringMatching(`[1-8][0-9]{9}(\.[0-9]{1,9})?|[1-8]\.[0-9]{1,17}[eE]\+?0?[0-9]|[1-8][0-9]{12}e-3`)
	var records []string
	for i := range 500 {
		records = append(records, `{"ApproximateArrivalTimestamp":`+numbers.Example(i)+`}`)
	}
	requireSameAsSDK(t, envelope(records...))
}
