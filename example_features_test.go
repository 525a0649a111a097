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
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "slow", []byte("placed"))
	_, _, _ = server.Put("orders", "slow", []byte("paid"))
	_, _, _ = server.Put("orders", "quick", []byte("placed"))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithKeyConcurrency(8))
	if err != nil {
		panic(err)
	}

	quickDone := make(chan struct{})
	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if r.PartitionKey == "slow" {
			<-quickDone
		} else {
			defer close(quickDone)
		}
		fmt.Printf("%s: %s\n", r.PartitionKey, r.Data)
		if string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// quick: placed
	// slow: placed
	// slow: paid
}

// Aggregates of the Kinesis Producer Library are unpacked without any option.
func Example_kplAggregates() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", testutil.Aggregate(
		testutil.UserRecord{Key: "customer-1", Data: []byte("placed")},
		testutil.UserRecord{Key: "customer-2", Data: []byte("paid")},
	))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		fmt.Printf("%d %s: %s\n", r.SubSequenceNumber, r.PartitionKey, r.Data)
		if string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// 0 customer-1: placed
	// 1 customer-2: paid
}

func ExampleWithEnhancedFanOut() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", []byte("placed"))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithEnhancedFanOut("billing")) // registered if it is missing
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		return c.Shutdown(ctx)
	})
	if err != nil {
		panic(err)
	}
	// Output: placed
}

func ExampleConsumer_RunBatch() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	for _, data := range []string{"a", "b", "c", "d", "e"} {
		_, _, _ = server.Put("orders", "customer-7", []byte(data))
	}

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithBatch(3, 1<<20, 50*time.Millisecond))
	if err != nil {
		panic(err)
	}

	err = c.RunBatch(context.Background(), func(ctx context.Context, records []*kinlease.Record) error {
		first, last := records[0], records[len(records)-1]
		fmt.Printf("%s to %s\n", first.Data, last.Data)
		if string(last.Data) == "e" {
			return c.Shutdown(ctx)
		}
		return nil // acknowledges them all
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// a to c
	// d to e
}

func ExampleWithStreams() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", []byte("placed"))
	_ = server.CreateStream("refunds", 1)
	_, _, _ = server.Put("refunds", "customer-7", []byte("requested"))

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithStreams("refunds"))
	if err != nil {
		panic(err)
	}

	seen := make(chan string, 2)
	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		seen <- r.Stream + ": " + string(r.Data)
		if len(seen) == 2 {
			return c.Shutdown(ctx)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(<-seen)
	fmt.Println(<-seen)
	// Unordered output:
	// orders: placed
	// refunds: requested
}

// A lone client with room for two of five shards reports the other three.
func ExampleWithMaxShards() {
	server := testutil.NewServer() // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 5)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithMaxShards(2), kinlease.WithShardCheckFrequency(100*time.Millisecond),
		kinlease.WithHooks(kinlease.Hooks{Error: func(_ context.Context, e kinlease.Event) {
			fmt.Println(e.Err)
			stop()
		}}))
	if err != nil {
		panic(err)
	}

	err = c.Run(ctx, func(context.Context, *kinlease.Record) error { return nil })
	if err != nil {
		panic(err)
	}
	// Output: no client has room for 3 shards: add clients, or raise WithMaxShards
}

// Every client of the fleet needs the option. Until loads have been measured,
// which takes 20 s or more, shards are shared by count.
func ExampleWithBalanceByLoad() {
	server := testutil.NewServer() // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 4)

	ctx, stop := context.WithCancel(context.Background())
	results := make(chan error)
	start := func() *kinlease.Consumer {
		c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
			kinlease.WithBalanceByLoad(), kinlease.WithShardCheckFrequency(100*time.Millisecond))
		if err != nil {
			panic(err)
		}
		go func() { results <- c.Run(ctx, func(context.Context, *kinlease.Record) error { return nil }) }()
		return c
	}
	a, b := start(), start()

	for len(a.Status().Shards) != 2 || len(b.Status().Shards) != 2 {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("two shards each")
	stop()
	fmt.Println(<-results, <-results)
	// Output:
	// two shards each
	// <nil> <nil>
}
