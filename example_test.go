package kinlease_test

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func Example() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	for _, data := range []string{"placed", "paid", "shipped"} {
		_, _, _ = server.Put("orders", "customer-7", []byte(data))
	}

	// Without WithAWSConfig, the SDK's default chain finds the region and credentials.
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	if err != nil {
		panic(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = c.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
		fmt.Printf("%s: %s\n", r.PartitionKey, r.Data)
		if string(r.Data) == "shipped" {
			stop()
		}
		return nil // acknowledges the record
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// customer-7: placed
	// customer-7: paid
	// customer-7: shipped
}

// A service calls Shutdown on SIGTERM. Its successor goes on from the next record.
func ExampleConsumer_Shutdown() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)

	for _, version := range []string{"v1", "v2"} {
		_, _, _ = server.Put("orders", "customer-7", []byte("an order for "+version))
		c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
		if err != nil {
			panic(err)
		}

		sigterm, result := make(chan struct{}), make(chan error)
		go func() {
			result <- c.Run(context.Background(), func(_ context.Context, r *kinlease.Record) error {
				fmt.Printf("%s got %s\n", version, r.Data)
				close(sigterm)
				return nil
			})
		}()

		<-sigterm
		grace, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		if err := c.Shutdown(grace); err != nil {
			panic(err)
		}
		cancel()
		if err := <-result; err != nil {
			panic(err)
		}
	}
	// Output:
	// v1 got an order for v1
	// v2 got an order for v2
}

// Records are buffered, and acknowledged once they are uploaded. With more than
// one shard the buffer needs a lock, since shards run side by side.
func ExampleWithManualCheckpointing() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	for _, data := range []string{"placed", "paid", "shipped"} {
		_, _, _ = server.Put("orders", "customer-7", []byte(data))
	}

	var buffer []*kinlease.Record
	upload := func() {
		fmt.Println("records uploaded:", len(buffer))
		for _, r := range buffer {
			r.Ack()
		}
		buffer = nil
	}
	c, err := kinlease.New("archive", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithManualCheckpointing(),
		kinlease.WithHooks(kinlease.Hooks{Draining: func(context.Context, kinlease.Event) error {
			upload() // or the drain would wait for what is still in the buffer
			return nil
		}}))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		buffer = append(buffer, r)
		if len(buffer) == 2 {
			upload()
		}
		if string(r.Data) == "shipped" {
			return c.Shutdown(ctx)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// records uploaded: 2
	// records uploaded: 1
}

func ExampleWithFailureHandler() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	for _, data := range []string{`{"ID":1}`, `{"ID":`, `{"ID":3}`} {
		_, _, _ = server.Put("orders", "customer-7", []byte(data))
	}

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithRetries(2, 10*time.Millisecond),
		kinlease.WithFailureHandler(func(_ context.Context, r *kinlease.Record, err error) error {
			fmt.Printf("dead letter %s (%v)\n", r.Data, err)
			return nil // skips the record; an error would stop Run
		}))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		var order struct{ ID int }
		if err := json.Unmarshal(r.Data, &order); err != nil {
			return fmt.Errorf("no order in %d bytes", len(r.Data))
		}
		fmt.Println("order", order.ID)
		if order.ID == 3 {
			return c.Shutdown(ctx)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// order 1
	// dead letter {"ID": (no order in 6 bytes)
	// order 3
}

// The handler pauses the Consumer while its database is overloaded.
func ExampleConsumer_Pause() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	for _, data := range []string{"placed", "paid"} {
		_, _, _ = server.Put("orders", "customer-7", []byte(data))
	}

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		if string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		c.Pause()
		time.AfterFunc(50*time.Millisecond, func() {
			fmt.Println("resuming; shards still held:", len(c.Status().Shards))
			c.Resume()
		})
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// placed
	// resuming; shards still held: 1
	// paid
}

// A backfill reads from one time to another and exits. It has an application name
// of its own, because the start position counts only at an application's first start.
func ExampleWithStopPosition() {
	server := testutil.NewServer(testutil.WithoutQuotas()) // stands in for AWS
	defer server.Close()
	_ = server.CreateStream("orders", 1)
	_, _, _ = server.Put("orders", "customer-7", []byte("within"))
	end := time.Now().Add(time.Millisecond)
	time.Sleep(10 * time.Millisecond)
	_, _, _ = server.Put("orders", "customer-7", []byte("too late"))

	c, err := kinlease.New("billing-backfill", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithStartPosition(kinlease.AtTime(end.Add(-time.Hour))),
		kinlease.WithStopPosition(kinlease.AtTime(end)))
	if err != nil {
		panic(err)
	}

	err = c.Run(context.Background(), func(_ context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		return nil
	})
	fmt.Println("Run returned", err)
	// Output:
	// within
	// Run returned <nil>
}
