package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease"
)

// letter is a failed record, with what it takes to mend and replay it. Its data
// grows by a third in JSON, so the dead-letter stream must allow larger records.
type letter struct {
	Stream       string `json:"stream"`
	Shard        string `json:"shard"`
	Sequence     string `json:"sequence"`
	SubSequence  int    `json:"subSequence"`
	PartitionKey string `json:"partitionKey"`
	Data         []byte `json:"data"`
	Error        string `json:"error"`
}

// deadLetters returns options that retry a failed record, and then move it to another stream.
func deadLetters(client *kinesis.Client, stream string) []kinlease.Option {
	bury := func(ctx context.Context, r *kinlease.Record, failure error) error {
		data, err := json.Marshal(letter{r.Stream, r.ShardID, r.SequenceNumber, r.SubSequenceNumber, r.PartitionKey, r.Data, failure.Error()})
		if err != nil {
			return err
		}
		// The record's own key may be empty, which PutRecord refuses.
		if _, err := client.PutRecord(ctx, &kinesis.PutRecordInput{StreamName: &stream, PartitionKey: &r.ShardID, Data: data}); err != nil {
			return fmt.Errorf("write to the dead-letter stream %q: %w", stream, err) // Run stops, and the record comes again
		}
		return nil // the checkpoint may now pass the record
	}
	return []kinlease.Option{
		kinlease.WithRetries(2, 200*time.Millisecond),
		kinlease.WithFailureHandler(bury),
		// If this many fail, the fault is not in the records: stop rather than bury the whole stream.
		kinlease.WithFailureTolerance(10, 100),
	}
}

type order struct {
	Item string `json:"item"`
}

// handleOrders shows the two ways to fail.
func handleOrders(ship func(context.Context, order) error) kinlease.Handler {
	return func(ctx context.Context, r *kinlease.Record) error {
		var o order
		if err := json.Unmarshal(r.Data, &o); err != nil {
			r.Fail(fmt.Errorf("not an order: %w", err)) // no retry can help, and Fail has none
			return nil
		}
		return ship(ctx, o) // an error is retried
	}
}
