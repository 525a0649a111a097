package kinesis

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

func (c *client) list(ctx context.Context) ([]model.Shard, error) {
	var shards []model.Shard
	for in := (&sdk.ListShardsInput{StreamName: c.name, StreamARN: c.arn}); ; {
		// Each page is retried, or a long listing might never get through.
		out, err := awscall.Do(ctx, c.target("ListShards", ""), awscall.Effort{Attempts: 3, Timeout: source.SilenceLimit / 2},
			func(ctx context.Context) (*sdk.ListShardsOutput, error) {
				return c.sdk.ListShards(ctx, in, awscall.Kinesis(c.http))
			})
		if err != nil {
			return nil, err
		}
		for _, shard := range out.Shards {
			if shard.ShardId != nil {
				shards = append(shards, fromListing(shard))
			}
		}
		if aws.ToString(out.NextToken) == "" {
			return shards, nil
		}
		in = &sdk.ListShardsInput{NextToken: out.NextToken}
	}
}

func (c *client) exists(ctx context.Context, shardID string) (bool, error) {
	_, err := c.iterator(ctx, shardID, fromOldest)
	if awscall.KindOf(err) == awscall.Missing {
		return false, nil
	}
	return err == nil, err
}

func fromListing(listed types.Shard) model.Shard {
	shard := model.Shard{ID: *listed.ShardId}
	for _, parent := range []*string{listed.ParentShardId, listed.AdjacentParentShardId} {
		if aws.ToString(parent) != "" {
			shard.Parents = append(shard.Parents, *parent)
		}
	}
	if keys := listed.HashKeyRange; keys != nil {
		shard.FirstKey, shard.LastKey = aws.ToString(keys.StartingHashKey), aws.ToString(keys.EndingHashKey)
	}
	if sequences := listed.SequenceNumberRange; sequences != nil {
		shard.FirstSequence = aws.ToString(sequences.StartingSequenceNumber)
		shard.LastSequence = aws.ToString(sequences.EndingSequenceNumber)
	}
	return shard
}
