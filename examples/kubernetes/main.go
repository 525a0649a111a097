// Kubernetes is a service for a Deployment: it hands its shards over on SIGTERM,
// and serves /readyz, /livez and Prometheus's /metrics. Copy service.go and
// deployment.yaml.
//
// Without -stream it reads from the embedded servers, until Ctrl-C.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func main() {
	stream := flag.String("stream", "", "name or ARN of a stream on AWS (default: an embedded one)")
	address := flag.String("listen", "127.0.0.1:8080", "address of the probes and metrics")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatalf("%v; choose another address with -listen", err)
	}
	slog.Info("serving", "metrics", "http://"+listener.Addr().String()+"/metrics")

	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err = run(terminated, *stream, listener)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(terminated context.Context, stream string, listener net.Listener) error {
	var options []kinlease.Option
	if stream == "" {
		stream = "orders"
		server := testutil.NewServer()
		defer server.Close()
		if err := server.CreateStream(stream, 2); err != nil {
			return err
		}
		go produce(terminated, server, stream)
		options = append(options, kinlease.WithAWSConfig(server.Config()))
	}
	s, err := newService("billing", stream, options...)
	if err != nil {
		return err
	}
	return s.serve(terminated, listener, func(ctx context.Context, r *kinlease.Record) error {
		slog.DebugContext(ctx, "handled a record", "shard", r.ShardID, "bytes", len(r.Data)) // your work goes here
		return nil
	})
}

func produce(ctx context.Context, server *testutil.Server, stream string) {
	for n := 0; ctx.Err() == nil; n++ {
		if _, _, err := server.Put(stream, strconv.Itoa(n), []byte("an order")); err != nil {
			slog.Error("producing has stopped", "error", err)
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}
