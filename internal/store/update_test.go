package store

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// recorder answers every request with HTTP 200 and the next of its replies, then with "{}".
type recorder struct {
	replies []io.Reader
	bodies  []string
	bySDK   []bool
}

func (r *recorder) Do(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	r.bodies, r.bySDK = append(r.bodies, string(body)), append(r.bySDK, request.Header.Get("Amz-Sdk-Invocation-Id") != "")
	var reply io.Reader = strings.NewReader("{}")
	if len(r.replies) > 0 {
		reply, r.replies = r.replies[0], r.replies[1:]
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(reply)}, err
}

func (r *recorder) table() table {
	db := dynamodb.New(dynamodb.Options{
		Region: "us-east-1", BaseEndpoint: aws.String("http://127.0.0.1:1"), HTTPClient: r,
		Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
	})
	return New(Config{App: "app", LeaseTable: "leases", Clients: db, Leases: db, Timeout: time.Minute}).leases.once()
}

func TestUpdatesAreEncodedAsByTheSDK(t *testing.T) {
	for name, c := range map[string]struct {
		build    func(*expression)
		shortcut bool
	}{
		"every scalar": {func(e *expression) {
			e.set("text", text("a\"\\\n\x00é<"))
			e.set("flag", flag(false))
			e.increment("count")
			e.remove("gone")
			e.require("epoch", "=", number(-7))
		}, true},
		"no values or condition": {func(e *expression) { e.remove("gone") }, true},
		"lists":                  {func(e *expression) { e.set("none", texts(nil)); e.set("two", texts([]string{"a", "b"})) }, true},
		"a map":                  {func(e *expression) { e.set("map", &types.AttributeValueMemberM{Value: item{"a": number(1)}}) }, false},
		"the row is wanted":      {func(e *expression) { e.remove("gone"); e.returns = wholeRow }, false},
	} {
		var sent recorder
		var e expression
		c.build(&e)
		leases := sent.table()
		for range 2 {
			_, err := leases.update(t.Context(), "row", &e)
			require.NoError(t, err, name)
		}
		assert.Equal(t, []bool{true, !c.shortcut}, sent.bySDK, name)
		assert.JSONEq(t, sent.bodies[0], sent.bodies[1], name)
	}
}

func TestOnlyAWholeReplyConfirmsAnUpdate(t *testing.T) {
	broken := iotest.ErrReader(errors.New("connection reset"))
	for name, c := range map[string]struct {
		reply     io.Reader
		confirmed bool
	}{
		"more than was asked": {strings.NewReader(`{"ConsumedCapacity":{}}`), true},
		"empty":               {strings.NewReader(""), false},
		"half":                {strings.NewReader("{"), false},
		"a proxy's page":      {strings.NewReader("<html>"), false},
		"broken at its end":   {io.MultiReader(strings.NewReader("{}"), broken), false},
	} {
		sent := recorder{replies: []io.Reader{strings.NewReader("{}"), c.reply}}
		var e expression
		e.remove("gone")
		leases := sent.table()
		_, err := leases.update(t.Context(), "row", &e)
		require.NoError(t, err)
		_, err = leases.update(t.Context(), "row", &e)
		assert.Equal(t, c.confirmed, err == nil, "%s: %v", name, err)
		assert.Equal(t, []bool{true, false}, sent.bySDK, name)
	}
}
