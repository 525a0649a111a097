package reply

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/require"
)

var input = &kinesis.GetRecordsInput{ShardIterator: aws.String("iterator")}

type doFunc func(*http.Request) (*http.Response, error)

func (f doFunc) Do(r *http.Request) (*http.Response, error) { return f(r) }

func newClient(transport kinesis.HTTPClient) *kinesis.Client {
	return kinesis.New(kinesis.Options{
		Region:       "us-east-1",
		BaseEndpoint: aws.String("http://127.0.0.1:1"),
		Credentials:  credentials.NewStaticCredentialsProvider("id", "secret", ""),
		HTTPClient:   transport,
	})
}

func response(status int, body io.Reader) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(body)}
}

func get(t testing.TB, sdk *kinesis.Client, check func(Reply, error)) {
	t.Helper()
	check(Get(t.Context(), sdk, sdk.Options().HTTPClient, input, 0))
}

func mustGet(t *testing.T, body []byte) (got Reply) {
	t.Helper()
	get(t, serving(body), func(r Reply, err error) {
		require.NoError(t, err)
		got = r
	})
	return got
}

// serving returns a client that gets body in reply to every request.
func serving(body []byte) *kinesis.Client {
	return newClient(doFunc(func(*http.Request) (*http.Response, error) {
		return response(http.StatusOK, bytes.NewReader(body)), nil
	}))
}

// usualRecords returns the elements of a list, one for each data size.
func usualRecords(sizes ...int) string {
	random := rand.NewChaCha8([32]byte{})
	records := make([]string, len(sizes))
	for i, size := range sizes {
		data := make([]byte, size)
		_, _ = random.Read(data)
		records[i] = fmt.Sprintf(`{"ApproximateArrivalTimestamp":1.700000%06dE9,"Data":%q,"PartitionKey":"key-%012d","SequenceNumber":"4%055d"}`,
			i, base64.StdEncoding.EncodeToString(data), i, i)
	}
	return strings.Join(records, ",")
}

func envelope(records ...string) []byte {
	return []byte(`{"MillisBehindLatest":12,"NextShardIterator":"next","Records":[` + strings.Join(records, ",") + `]}`)
}

// requireSameAsSDK checks that Get and the stock SDK agree on a body.
func requireSameAsSDK(t *testing.T, body []byte) {
	t.Helper()
	client := serving(body)
	want, wantErr := client.GetRecords(t.Context(), input)
	get(t, client, func(got Reply, err error) {
		if wantErr != nil {
			require.Error(t, err, "the SDK says: %v", wantErr)
			require.Zero(t, got)
			return
		}
		require.NoError(t, err)
		requireSame(t, want, got)
	})
}

func requireSame(t *testing.T, want *kinesis.GetRecordsOutput, got Reply) {
	t.Helper()
	require.Equal(t, len(want.ChildShards) > 0 && !slices.ContainsFunc(want.ChildShards, lacksParents), got.HasChildren)
	require.Equal(t, aws.ToString(want.NextShardIterator), got.NextIterator)
	require.Equal(t, aws.ToInt64(want.MillisBehindLatest), got.MillisBehind)
	require.Equal(t, want.MillisBehindLatest != nil, got.HasLag)
	require.Len(t, got.Records, len(want.Records))
	for i, w := range want.Records {
		r := got.Records[i]
		require.Equal(t, w.Data, r.Data, "record %d", i)
		require.Equal(t, len(r.Data), cap(r.Data), "record %d", i)
		require.Equal(t, aws.ToString(w.PartitionKey), r.Key, "record %d", i)
		require.Equal(t, aws.ToString(w.SequenceNumber), r.Sequence, "record %d", i)
		require.Equal(t, aws.ToTime(w.ApproximateArrivalTimestamp), r.Arrival, "record %d", i)
	}
}

// decodedHere counts the records of a body that are not left to the SDK.
func decodedHere(body []byte) int {
	var c decoding
	c.takeRecords(bytes.NewReader(body), usualWindows)
	return len(c.records)
}
