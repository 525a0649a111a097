// Package bare is the benchmarks' baseline: the stock SDK, with no leases and no checkpoints.
package bare

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
)

// Loop says how a new stream's shards are read.
type Loop struct {
	Stream string
	Shards int
	Every  time.Duration // at most
	Latest bool
	// NoRetries leaves a throttled call to the next turn of the loop.
	NoRetries bool
}

// ShardID names a new stream's nth shard.
func ShardID(n int) string { return fmt.Sprintf("shardId-%012d", n) }

// Run reads until ctx ends.
func (l Loop) Run(ctx context.Context, cfg aws.Config, handle func(shard string, data []byte)) {
	from := types.ShardIteratorTypeTrimHorizon
	if l.Latest {
		from = types.ShardIteratorTypeLatest
	}
	if l.NoRetries {
		cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	}
	client := kinesis.NewFromConfig(cfg)
	var loops sync.WaitGroup
	for i := range l.Shards {
		loops.Go(func() {
			shard := ShardID(i)
			var iterator *string
			for tick := time.Tick(l.Every); ctx.Err() == nil; <-tick {
				if iterator == nil {
					out, err := client.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{StreamName: &l.Stream, ShardId: &shard, ShardIteratorType: from})
					if err != nil {
						continue
					}
					iterator = out.ShardIterator
				}
				out, err := client.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: iterator})
				if err != nil {
					continue
				}
				for i := 0; i < len(out.Records) && ctx.Err() == nil; i++ {
					handle(shard, out.Records[i].Data)
				}
				iterator = out.NextShardIterator
			}
		})
	}
	loops.Wait()
}
