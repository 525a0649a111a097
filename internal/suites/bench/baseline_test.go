// Package bench measures speed, memory and scale; `make bench` runs it all.
//
// What depends only on pacing is measured in virtual time, by tests, since
// synctest cannot run in a benchmark. CPU and memory are measured by benchmarks
// in processes of their own. The baseline of both is bareLoop.
package bench

import (
	"context"
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	fakekinesis "github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var full = flag.Bool("full", false, "also measure what is too slow for every test run")

func needFull(t *testing.T) {
	if !*full {
		t.Skip("needs -full")
	}
}

// bareLoop reads each shard with the stock SDK, five times a second at most,
// with no leases and no checkpoints.
func bareLoop(ctx context.Context, cfg aws.Config, shards int, handle func(shard string, data []byte)) {
	client := kinesis.NewFromConfig(cfg)
	var loops sync.WaitGroup
	for i := range shards {
		loops.Go(func() {
			shard := fakekinesis.ShardID(i)
			var iterator *string
			for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
				if iterator == nil {
					out, err := client.GetShardIterator(ctx, &kinesis.GetShardIteratorInput{
						StreamName: aws.String(rig.Stream), ShardId: &shard, ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
					})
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
