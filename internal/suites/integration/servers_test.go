//go:build integration

package integration

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/require"
)

// A Consumer cancels calls at any moment, and a server that died of it would fail every later test.
func TestServersOutliveAClientThatHangsUpInMidRequest(t *testing.T) {
	if outsideBackends[0].name != nodeServers {
		t.Skip("concerns the servers that the tests start")
	}
	for _, url := range []string{outside.DynamoDBURL, outside.KinesisURL} {
		for _, sent := range []string{
			"POST / HTTP/1.1\r\nHo",
			"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\n",
			"POST / HTTP/1.1\r\nHost: test\r\nContent-Type: application/x-amz-json-1.1\r\nContent-Length: 100\r\n\r\n{",
		} {
			hangUp(t, strings.TrimPrefix(url, "http://"), sent)
		}
	}

	_, err := dynamodb.NewFromConfig(outside.Config()).ListTables(t.Context(), nil)
	require.NoError(t, err)
	_, err = kinesis.NewFromConfig(outside.Config()).ListStreams(t.Context(), nil)
	require.NoError(t, err)
}

// hangUp sends part of a request, and returns once the server has seen that no more will come.
func hangUp(t *testing.T, address, sent string) {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, sent)
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	_, err = io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}
