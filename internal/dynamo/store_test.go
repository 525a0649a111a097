package dynamo

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

func TestAHeartbeatDoesNotWaitForAConnectionBehindReads(t *testing.T) {
	const connections = 64 // all that reads of the clients table may have
	arrived := make(chan struct{}, 2*connections)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if strings.HasSuffix(r.Header.Get("X-Amz-Target"), "GetItem") {
			arrived <- struct{}{}
			<-r.Context().Done()
		}
		_, _ = io.WriteString(w, "{}")
	}))
	defer server.Close()
	clients, err := awscall.Connect(t.Context(), awscall.Given{Config: &aws.Config{
		Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	}}, "")
	require.NoError(t, err)
	defer clients.Close()
	store := New(Config{
		App: "app", ClientsTable: "clients", LeaseTable: "leases", Timeout: time.Hour,
		Clients: clients.Members, Heartbeats: clients.Heartbeats, Leases: clients.Leases,
	})

	var reads sync.WaitGroup
	defer reads.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range connections {
		reads.Go(func() { _, _, _ = store.Client(ctx, "owner") })
		<-arrived
	}
	assert.NoError(t, store.Heartbeat(ctx, "self", model.ClientState{}, 30*time.Second))
}
