package kinlease_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

// serverWithOrders stands in for AWS, with one shard that holds the given records.
func serverWithOrders(records ...string) *testutil.Server {
	server := testutil.NewServer(testutil.WithoutQuotas())
	must(server.CreateStream("orders", 1))
	for _, data := range records {
		write(server, "orders", "customer-7", data)
	}
	return server
}

func write(server *testutil.Server, stream, key, data string) {
	_, _, err := server.Put(stream, key, []byte(data))
	must(err)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	server := serverWithOrders("placed", "paid", "shipped")
	defer server.Close()

	// Without WithAWSConfig, the SDK's default chain finds the region and credentials.
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	must(err)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	must(c.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
		fmt.Printf("%s: %s\n", r.PartitionKey, r.Data)
		if string(r.Data) == "shipped" {
			stop()
		}
		return nil // acknowledges the record
	}))
	// Output:
	// customer-7: placed
	// customer-7: paid
	// customer-7: shipped
}

// A service calls Shutdown on SIGTERM. Its successor goes on from the next record.
func ExampleConsumer_Shutdown() {
	server := serverWithOrders()
	defer server.Close()

	for _, version := range []string{"v1", "v2"} {
		write(server, "orders", "customer-7", "an order for "+version)
		c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
		must(err)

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
		must(c.Shutdown(grace))
		cancel()
		must(<-result)
	}
	// Output:
	// v1 got an order for v1
	// v2 got an order for v2
}

// Records are buffered, and acknowledged once they are uploaded. With more than
// one shard the buffer needs a lock, since shards run side by side.
func ExampleWithManualCheckpointing() {
	server := serverWithOrders("placed", "paid", "shipped")
	defer server.Close()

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
	must(err)

	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if buffer = append(buffer, r); len(buffer) == 2 {
			upload()
		}
		if string(r.Data) == "shipped" {
			return c.Shutdown(ctx)
		}
		return nil
	}))
	// Output:
	// records uploaded: 2
	// records uploaded: 1
}

func ExampleWithFailureHandler() {
	server := serverWithOrders(`{"ID":1}`, `{"ID":`, `{"ID":3}`)
	defer server.Close()

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithRetries(2, 10*time.Millisecond),
		kinlease.WithFailureHandler(func(_ context.Context, r *kinlease.Record, err error) error {
			fmt.Printf("dead letter %s (%v)\n", r.Data, err)
			return nil // skips the record; an error would stop Run
		}))
	must(err)

	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		var order struct{ ID int }
		if err := json.Unmarshal(r.Data, &order); err != nil {
			return fmt.Errorf("no order in %d bytes", len(r.Data))
		}
		if fmt.Println("order", order.ID); order.ID == 3 {
			return c.Shutdown(ctx)
		}
		return nil
	}))
	// Output:
	// order 1
	// dead letter {"ID": (no order in 6 bytes)
	// order 3
}

// The handler pauses the Consumer when its database asks for a rest.
func ExampleConsumer_Pause() {
	server := serverWithOrders("placed", "paid")
	defer server.Close()

	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(server.Config()))
	must(err)

	must(c.Run(context.Background(), func(ctx context.Context, r *kinlease.Record) error {
		if fmt.Printf("%s\n", r.Data); string(r.Data) == "paid" {
			return c.Shutdown(ctx)
		}
		c.Pause()
		time.AfterFunc(50*time.Millisecond, func() {
			fmt.Println("resuming; shards still held:", len(c.Status().Shards))
			c.Resume()
		})
		return nil
	}))
	// Output:
	// placed
	// resuming; shards still held: 1
	// paid
}

// A backfill reads from one time to another and exits. It has an application name
// of its own, because the start position counts only at an application's first start.
func ExampleWithStopPosition() {
	server := serverWithOrders("within")
	defer server.Close()
	end := time.Now().Add(time.Millisecond)
	time.Sleep(10 * time.Millisecond)
	write(server, "orders", "customer-7", "too late")

	c, err := kinlease.New("billing-backfill", "orders", kinlease.WithAWSConfig(server.Config()),
		kinlease.WithStartPosition(kinlease.AtTime(end.Add(-time.Hour))),
		kinlease.WithStopPosition(kinlease.AtTime(end)))
	must(err)

	err = c.Run(context.Background(), func(_ context.Context, r *kinlease.Record) error {
		fmt.Printf("%s\n", r.Data)
		return nil
	})
	fmt.Println("Run returned", err)
	// Output:
	// within
	// Run returned <nil>
}
