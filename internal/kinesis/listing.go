package kinesis

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// list returns the shards that pass the filter, which may be nil.
func (c *client) list(ctx context.Context, filter *types.ShardFilter) ([]model.Shard, error) {
	var shards []model.Shard
	var last string
	after := func() *sdk.ListShardsInput {
		return &sdk.ListShardsInput{StreamName: c.name, StreamARN: c.arn, ShardFilter: filter, ExclusiveStartShardId: new(last)}
	}
	for in := (&sdk.ListShardsInput{StreamName: c.name, StreamARN: c.arn, ShardFilter: filter}); ; {
		out, err := c.listPage(ctx, in)
		// A token cannot be sent with the ARN, and alone it may not find another account's stream.
		if kind := awscall.KindOf(err); in.NextToken != nil && last != "" && kind != awscall.Transient && kind != awscall.Throttled {
			out, err = c.listPage(ctx, after())
		}
		if err != nil {
			return nil, err
		}
		for _, shard := range out.Shards {
			if shard.ShardId != nil {
				shards, last = append(shards, fromListing(shard)), max(last, *shard.ShardId)
			}
		}
		if aws.ToString(out.NextToken) == "" {
			return shards, nil
		}
		in = &sdk.ListShardsInput{NextToken: out.NextToken}
	}
}

// listPage retries, or a long listing might never get through.
func (c *client) listPage(ctx context.Context, in *sdk.ListShardsInput) (*sdk.ListShardsOutput, error) {
	return awscall.Do(ctx, c.target("ListShards", ""), awscall.Effort{Attempts: 3, Timeout: source.SilenceLimit / 2},
		func(ctx context.Context) (*sdk.ListShardsOutput, error) {
			return c.sdk.ListShards(ctx, in, awscall.Kinesis(c.http))
		})
}

func (c *client) exists(ctx context.Context, shardID string) (source.Existence, error) {
	_, err := c.iterator(ctx, shardID, fromOldest)
	switch kind := awscall.KindOf(err); {
	case err == nil:
		return source.Present, nil
	case kind == awscall.Missing:
		return source.Absent, nil
	case kind == awscall.Invalid, errors.Is(err, errNoIterator):
		return source.Refused, nil
	}
	return source.Unanswered, err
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
