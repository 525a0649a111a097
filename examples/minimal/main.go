// Minimal prints the records of a stream on AWS until Ctrl-C. Start it several
// times, and the processes share the stream's shards.
//
//	AWS_REGION=us-east-1 go run ./examples/minimal APP STREAM
//
// It uses the SDK's usual credentials, and creates the DynamoDB tables
// APP-clients and APP-leases, billed on demand, if they are missing.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/kinlease/kinlease"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: minimal APP STREAM")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1], os.Args[2], os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, app, stream string, out io.Writer) error {
	consumer, err := kinlease.New(app, stream)
	if err != nil {
		return err
	}
	return consumer.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
		_, err := fmt.Fprintf(out, "%s %q %q\n", r.ShardID, r.PartitionKey, r.Data)
		return err // nil acknowledges the record
	})
}
