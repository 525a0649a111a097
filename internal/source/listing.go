package source

import (
	"context"
	"crypto/sha256"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

// listingPage is one reply to ListShards.
type listingPage struct {
	shards []model.Shard
	next   string
	digest [sha256.Size]byte // of the reply, if the shortcut saw it
}

// List returns every shard that has not expired.
func (s *Stream) List(ctx context.Context) ([]model.Shard, error) {
	var shards []model.Shard
	for token := ""; ; {
		// Each page is retried, or a long listing might never get through.
		page, err := awscall.Do(ctx, s.target("ListShards", ""), awscall.Effort{Attempts: 3, Timeout: SilenceLimit / 2},
			func(ctx context.Context) (*listingPage, error) {
				if token == "" {
					return s.firstPage(ctx)
				}
				return s.decodePage(ctx, &kinesis.ListShardsInput{NextToken: &token}, s.http)
			})
		if err != nil {
			return nil, err
		}
		if shards, token = append(shards, page.shards...), page.next; token == "" {
			return shards, nil
		}
	}
}

// firstPage does not decode a reply that is the same as the last, as nearly all are.
func (s *Stream) firstPage(ctx context.Context) (page *listingPage, err error) {
	input := `{"StreamName":"` + s.Name + `"}` // ParseRef admits nothing that needs an escape
	if s.arn != nil {
		input = `{"StreamARN":"` + s.ARN + `"}`
	}
	var digest [sha256.Size]byte
	err = s.listings.Do(ctx, awscall.Call{
		Client: s.http, Body: []byte(input),
		Accept: func(response *http.Response) bool {
			body, err := awscall.PeekBody(response)
			digest, page = sha256.Sum256(body), s.lastListing.Load()
			return err == nil && page != nil && page.digest == digest
		},
		SDK: func(via aws.HTTPClient) (err error) {
			if page, err = s.decodePage(ctx, &kinesis.ListShardsInput{StreamName: s.name, StreamARN: s.arn}, via); err == nil {
				page.digest = digest
				s.lastListing.Store(page)
			}
			return err
		},
	})
	return page, err
}

func (s *Stream) decodePage(ctx context.Context, in *kinesis.ListShardsInput, via aws.HTTPClient) (*listingPage, error) {
	out, err := s.client.ListShards(ctx, in, awscall.Kinesis(via))
	if err != nil {
		return nil, err
	}
	page := &listingPage{next: aws.ToString(out.NextToken)}
	for _, shard := range out.Shards {
		if shard.ShardId != nil {
			page.shards = append(page.shards, fromListing(shard))
		}
	}
	return page, nil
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
