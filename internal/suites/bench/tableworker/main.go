//go:build linux

// Command tableworker reads a table's backlog and exits, so that a benchmark can measure its CPU.
// Its arguments are a way of reading (kinlease, sdk or sdk+json), a stream's ARN and the number of records.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams/types"

	"github.com/kinlease/kinlease"
)

func main() {
	way, streamARN := os.Args[1], os.Args[2]
	records, err := strconv.ParseInt(os.Args[3], 10, 64)
	check(err)
	var handled atomic.Int64
	handle := func() {
		if handled.Add(1) == records {
			os.Exit(0)
		}
	}
	ctx := context.Background()
	if way != "kinlease" {
		readBare(ctx, streamARN, way == "sdk+json", handle)
	}
	quiet := kinlease.WithLogger(slog.New(slog.DiscardHandler))
	c, err := kinlease.New(fmt.Sprint("app-", os.Getpid()), streamARN, quiet)
	check(err)
	check(c.Run(ctx, func(context.Context, *kinlease.Record) error {
		handle()
		return nil
	}))
}

// readBare has a loop for each shard, and no leases. It never returns.
func readBare(ctx context.Context, streamARN string, encodes bool, handle func()) {
	cfg, err := config.LoadDefaultConfig(ctx)
	check(err)
	api := dynamodbstreams.NewFromConfig(cfg)
	stream, err := api.DescribeStream(ctx, &dynamodbstreams.DescribeStreamInput{StreamArn: &streamARN})
	check(err)
	for _, shard := range stream.StreamDescription.Shards {
		opened, err := api.GetShardIterator(ctx, &dynamodbstreams.GetShardIteratorInput{
			StreamArn: &streamARN, ShardId: shard.ShardId, ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
		})
		check(err)
		go func() {
			iterator := opened.ShardIterator
			for range time.Tick(250 * time.Millisecond) {
				page, err := api.GetRecords(ctx, &dynamodbstreams.GetRecordsInput{ShardIterator: iterator})
				check(err)
				for _, r := range page.Records {
					if encodes {
						_, err = json.Marshal(r)
						check(err)
					}
					handle()
				}
				iterator = page.NextShardIterator
			}
		}()
	}
	select {}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
