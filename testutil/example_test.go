package testutil_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

// A handler for manual checkpointing is tested without a Consumer or a Server.
func ExampleTrack() {
	var handler kinlease.Handler = func(_ context.Context, r *kinlease.Record) error {
		if json.Valid(r.Data) {
			r.Ack()
		} else {
			r.Fail(errors.New("not JSON"))
		}
		return nil
	}

	for _, data := range []string{`{"id":1}`, `{"id":`} {
		record := &kinlease.Record{Data: []byte(data)}
		receipt := testutil.Track(record)
		if err := handler(context.Background(), record); err != nil {
			log.Fatal(err)
		}
		fmt.Println(receipt.Acked(), receipt.Err())
	}
	// Output:
	// true <nil>
	// false not JSON
}

// A handler that waits for room in a queue must give up when its shard is wanted elsewhere.
func ExampleReceipt_Drain() {
	full := make(chan *kinlease.Record)
	var handler kinlease.Handler = func(ctx context.Context, r *kinlease.Record) error {
		select {
		case full <- r:
			return nil
		case <-kinlease.Draining(ctx):
			return kinlease.ErrLeaseLost // leaves the record to the next owner
		}
	}

	record := &kinlease.Record{}
	receipt := testutil.Track(record)
	result := make(chan error)
	go func() { result <- handler(record.Context(), record) }()
	receipt.Drain()
	fmt.Println(errors.Is(<-result, kinlease.ErrLeaseLost))
	// Output: true
}

// A real Consumer runs against the Server, which throttles its first fetch.
func Example() {
	server := testutil.NewServer()
	err := server.CreateStream("orders", 1)
	if err == nil {
		_, _, err = server.Put("orders", "customer-7", []byte("hello"))
	}
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	var fetches atomic.Int64
	server.Inject(func(call testutil.Call) testutil.Fault {
		if call.Operation == "GetRecords" && fetches.Add(1) == 1 {
			return testutil.Fail(400, "ProvisionedThroughputExceededException", "Rate exceeded")
		}
		return testutil.Fault{}
	})

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
			fmt.Println("trouble on", e.ShardID)
		}}))
	if err == nil {
		err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
			fmt.Printf("%s\n", r.Data)
			return c.Shutdown(ctx)
		})
	}
	fmt.Println("Run returned", err)
	// Output:
	// trouble on shardId-000000000000
	// hello
	// Run returned <nil>
}
