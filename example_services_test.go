package kinlease_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func ExampleConsumer_Start() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", []byte("placed"))
	_, _, _ = server.Put("orders", "customer-7", []byte("paid"))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()), kinlease.WithMaxUnacked(100))
	if err != nil {
		panic(err)
	}

	ctx := context.Background()
	reader, err := c.Start(ctx)
	if err != nil {
		panic(err)
	}
	for r, err := range reader.All(ctx) {
		if err != nil {
			break
		}
		fmt.Printf("%s\n", r.Data)
		if r.Ack(); string(r.Data) == "paid" {
			break
		}
	}
	fmt.Println(reader.Close(ctx))
	// Output:
	// placed
	// paid
	// <nil>
}

// The sink has the first record already, so reading begins with the second.
func ExampleWithSinkCheckpoints() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, first, _ := server.Put("orders", "customer-7", []byte("placed"))
	_, _, _ = server.Put("orders", "customer-7", []byte("paid"))

	stored := first // a real sink keeps one for each StreamID and ShardID; see package sqlsink
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithSinkCheckpoints(func(context.Context, kinlease.Event) (kinlease.Checkpoint, error) {
			return kinlease.ParseCheckpoint(stored)
		}))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		stored = r.Checkpoint().String() // in the transaction that stores the data
		return c.Shutdown(ctx)
	})
	if err != nil {
		panic(err)
	}
	// Output: paid
}

// The record fails once. Its shard parks, and is claimed again a second later.
func ExampleWithParking() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", []byte("placed"))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		kinlease.WithParking(), kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
			if e.Reason == kinlease.ReasonParked {
				fmt.Printf("parked on %s\n", e.Record.Data)
			}
		}}))
	if err != nil {
		panic(err)
	}

	attempts := 0
	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		attempts++
		if attempts == 1 {
			return errors.New("the customer is unknown")
		}
		fmt.Printf("handled %s\n", r.Data)
		return c.Shutdown(ctx)
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// parked on placed
	// handled placed
}

// A Consumer forgets what was added when it ends, so a real service adds its tenants' streams at each start too.
func ExampleConsumer_AddStream() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("tenants", 1)
	_ = server.CreateStream("tenant-7", 1)
	_, _, _ = server.Put("tenants", "7", []byte("tenant-7"))
	_, _, _ = server.Put("tenant-7", "customer-1", []byte("placed"))

	c, err := kinlease.New("billing", "tenants", kinlease.WithAWSConfig(server.Config()))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if r.Stream == "tenants" {
			return c.AddStream(ctx, string(r.Data))
		}
		fmt.Printf("%s of %v: %s\n", r.Stream, c.Status().Streams, r.Data)
		return c.Shutdown(ctx)
	})
	if err != nil {
		panic(err)
	}
	// Output: tenant-7 of [tenant-7 tenants]: placed
}
