// Command consumer is built against the release, so it may use only the released API.
//
// It prints each record. At the one whose data is "bad" it waits for a line on its
// standard input, and then loses the lease if the line is "lose", or else fails.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/kinlease/kinlease"
)

func main() {
	consumer, err := kinlease.New(os.Args[1], "orders", kinlease.WithClientName("released"), kinlease.WithClientRecordMaxAge(time.Minute),
		kinlease.WithShardCheckFrequency(100*time.Millisecond), kinlease.WithCommitFrequency(100*time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}
	orders := bufio.NewScanner(os.Stdin)
	log.Fatal(consumer.Run(context.Background(), func(_ context.Context, r *kinlease.Record) error {
		if fmt.Println(string(r.Data)); string(r.Data) != "bad" {
			return nil
		} else if orders.Scan() && orders.Text() == "lose" {
			return kinlease.ErrLeaseLost
		}
		return errors.New("boom")
	}))
}
