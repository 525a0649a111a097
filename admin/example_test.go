package admin_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/admin"
	"github.com/kinlease/kinlease/testutil"
)

// Pause a shard, look at it, and resume it.
func Example() {
	ctx := context.Background()
	billing := startBilling("order 1")
	defer billing.stop()
	<-billing.handled

	client, err := admin.New(billing.config, "billing")
	if err != nil {
		panic(err)
	}
	err = client.Pause(ctx, "orders", "0")
	if err != nil {
		panic(err)
	}
	status, err := client.Status(ctx, "orders")
	if err != nil {
		panic(err)
	}
	for _, shard := range status.Streams[0].Shards {
		fmt.Println(shard.ID, shard.State)
	}
	err = client.Resume(ctx, "orders", "0")
	if err != nil {
		panic(err)
	}
	// Output: shardId-000000000000 paused
}

// Replay the last hour while the application runs.
func ExampleClient_PlanReset() {
	ctx := context.Background()
	billing := startBilling("order 1")
	defer billing.stop()
	fmt.Println(<-billing.handled)

	client, err := admin.New(billing.config, "billing")
	if err != nil {
		panic(err)
	}
	plan, err := client.PlanReset(ctx, "orders", kinlease.AtTime(time.Now().Add(-time.Hour)))
	if err != nil {
		panic(err)
	}
	log.Print(plan) // what Apply will do
	err = plan.Apply(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(<-billing.handled)
	// Output:
	// order 1
	// order 1
}

// Pass over the record that has parked a shard.
func ExampleClient_PlanSkip() {
	ctx := context.Background()
	billing := startBilling("garbage", "order 2")
	defer billing.stop()
	record := <-billing.parked // Event.Record, from the Released hook

	client, err := admin.New(billing.config, "billing")
	if err != nil {
		panic(err)
	}
	plan, err := client.PlanSkip(ctx, record.Stream, record.ShardID, record.Checkpoint())
	if err != nil {
		panic(err)
	}
	err = plan.Apply(ctx)
	if err != nil {
		panic(err)
	}
	fmt.Println(<-billing.handled)
	// Output: order 2
}

// application is what the examples operate: one client, on an in-process server.
type application struct {
	config  aws.Config
	handled chan string
	parked  chan *kinlease.Record
	stop    func()
}

func startBilling(records ...string) *application {
	server := testutil.NewServer()
	err := server.CreateStream("orders", 1)
	for _, data := range records {
		_, _, putErr := server.Put("orders", "customer-7", []byte(data))
		err = errors.Join(err, putErr)
	}
	if err != nil {
		panic(err)
	}
	app := &application{
		config: server.Config(), handled: make(chan string, 100), parked: make(chan *kinlease.Record, 100),
	}
	released := func(_ context.Context, e kinlease.Event) {
		if e.Reason == kinlease.ReasonParked {
			app.parked <- e.Record
		}
	}
	c, err := kinlease.New("billing", "orders", kinlease.WithAWSConfig(app.config), kinlease.WithParking(),
		kinlease.WithHooks(kinlease.Hooks{Released: released}), kinlease.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- c.Run(ctx, app.handle) }()
	app.stop = func() {
		cancel()
		err := <-ended
		server.Close()
		if err != nil {
			panic(err)
		}
	}
	return app
}

func (app *application) handle(_ context.Context, r *kinlease.Record) error {
	if string(r.Data) == "garbage" {
		return errors.New("not an order")
	}
	app.handled <- string(r.Data)
	return nil
}
