package kinlease_test

import (
	"context"
	"fmt"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

// One customer's slow record holds up that customer's next, and no one else's.
func ExampleWithKeyConcurrency() {
	server := serverWithOrders()
	defer server.Close()
	write(server, "orders", "slow", "placed")
	write(server, "orders", "slow", "paid")
	write(server, "orders", "quick", "placed")

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithKeyConcurrency(8))
	must(err)

	quickDone := make(chan struct{})
	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if r.PartitionKey == "slow" {
			<-quickDone
		} else {
			defer close(quickDone)
		}
		if fmt.Printf("%s: %s\n", r.PartitionKey, r.Data); string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		return nil
	}))
	// Output:
	// quick: placed
	// slow: placed
	// slow: paid
}

// Aggregates of the Kinesis Producer Library are unpacked without any option.
func Example_kplAggregates() {
	server := serverWithOrders(string(testutil.Aggregate(
		testutil.UserRecord{Key: "customer-1", Data: []byte("placed")},
		testutil.UserRecord{Key: "customer-2", Data: []byte("paid")},
	)))
	defer server.Close()

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	must(err)

	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if fmt.Printf("%d %s: %s\n", r.SubSequenceNumber, r.PartitionKey, r.Data); string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		return nil
	}))
	// Output:
	// 0 customer-1: placed
	// 1 customer-2: paid
}

func ExampleWithEnhancedFanOut() {
	server := serverWithOrders("placed")
	defer server.Close()

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithEnhancedFanOut("billing")) // registered if it is missing
	must(err)

	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		return c.Shutdown(ctx)
	}))
	// Output: placed
}

func ExampleConsumer_RunBatch() {
	server := serverWithOrders("a", "b", "c", "d", "e")
	defer server.Close()

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithBatch(3, 1<<20, 50*time.Millisecond))
	must(err)

	must(c.RunBatch(context.Background(), func(ctx context.Context, records []*kinlease.Record) error {
		first, last := records[0], records[len(records)-1]
		if fmt.Printf("%s to %s\n", first.Data, last.Data); string(last.Data) == "e" {
			return c.Shutdown(ctx)
		}
		return nil // acknowledges them all
	}))
	// Output:
	// a to c
	// d to e
}

func ExampleWithStreams() {
	server := serverWithOrders("placed")
	defer server.Close()
	must(server.CreateStream("refunds", 1))
	write(server, "refunds", "customer-7", "requested")

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithStreams("refunds"))
	must(err)

	seen := make(chan string, 2)
	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if seen <- r.Stream + ": " + string(r.Data); len(seen) == 2 {
			return c.Shutdown(ctx)
		}
		return nil
	}))
	fmt.Println(<-seen)
	fmt.Println(<-seen)
	// Unordered output:
	// orders: placed
	// refunds: requested
}

// A lone client with room for two of five shards reports the other three.
func ExampleWithMaxShards() {
	server := testutil.NewServer()
	defer server.Close()
	must(server.CreateStream("orders", 5))

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithMaxShards(2), kinlease.WithShardCheckFrequency(100*time.Millisecond),
		kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
			fmt.Println(e.Err)
			stop()
		}}))
	must(err)

	must(c.Run(ctx, func(context.Context, *kinlease.Record) error { return nil }))
	// Output: no client has room for 3 shards: add clients, or raise WithMaxShards
}

// Every client of the fleet needs the option. Until loads have been measured,
// which takes 20 s or more, shards are shared by count.
func ExampleWithBalanceByLoad() {
	server := testutil.NewServer()
	defer server.Close()
	must(server.CreateStream("orders", 4))

	ctx, stop := context.WithCancel(context.Background())
	results := make(chan error)
	start := func() *kinlease.Consumer {
		c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
			kinlease.WithBalanceByLoad(), kinlease.WithShardCheckFrequency(100*time.Millisecond))
		must(err)
		go func() { results <- c.Run(ctx, func(context.Context, *kinlease.Record) error { return nil }) }()
		return c
	}
	a, b := start(), start()

	for len(a.Status().Shards) != 2 || len(b.Status().Shards) != 2 {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("two shards each")
	stop()
	must(<-results)
	must(<-results)
	// Output: two shards each
}
