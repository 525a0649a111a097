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

// List returns every shard that has not expired.
func (s *Source) List(ctx context.Context) ([]model.Shard, error) {
	var shards []model.Shard
	for in := (&sdk.ListShardsInput{StreamName: s.name, StreamARN: s.arn}); ; {
		// Each page is retried, or a long listing might never get through.
		out, err := awscall.Do(ctx, s.target("ListShards", ""), awscall.Effort{Attempts: 3, Timeout: source.SilenceLimit / 2},
			func(ctx context.Context) (*sdk.ListShardsOutput, error) {
				return s.client.ListShards(ctx, in, awscall.Kinesis(s.http))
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
