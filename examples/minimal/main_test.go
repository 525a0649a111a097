package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/testutil"
)

func TestPrintsRecordsAndResumesAfterARestart(t *testing.T) {
	server := testutil.NewServer()
	defer server.Close()
	require.NoError(t, server.CreateStream("orders", 1))
	url, err := server.Listen()
	require.NoError(t, err)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_KINESIS": url, "AWS_ENDPOINT_URL_DYNAMODB": url, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
		"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_PROFILE": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}

	for _, data := range []string{"first", "second"} {
		_, _, err := server.Put("orders", "key", []byte(data))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		printed, out := io.Pipe()
		go func() { out.CloseWithError(run(ctx, "billing", "orders", out)) }()

		lines := bufio.NewScanner(printed)
		assert.True(t, lines.Scan())
		assert.Equal(t, `shardId-000000000000 "key" "`+data+`"`, lines.Text())
		cancel()
		require.False(t, lines.Scan(), "more was printed")
		require.NoError(t, lines.Err())
	}
}
