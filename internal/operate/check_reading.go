package operate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

// The search for a record to decrypt is short, and leaves a shard's readers most of its five calls a second.
const (
	searchedShards = 4
	searchedPages  = 8 // of each shard
	searchInterval = 500 * time.Millisecond
)

// checkReading tries to read the newest shard. These are no dry runs, since only a record shows whether
// records can be decrypted.
func (s *Stream) checkReading(ctx context.Context, f *findings, summary types.StreamDescriptionSummary, fanOut bool) {
	shardIDs := s.shardIDs()
	slices.Reverse(shardIDs)
	var iterator *string
	var err error
	if len(shardIDs) == 0 {
		_, err = s.openOldest(ctx, noShard)
		f.recordRefusal(s.target("GetShardIterator"), err, "no shard is known to try it on")
	} else {
		iterator, err = s.openOldest(ctx, shardIDs[0])
		f.record(s.target("GetShardIterator"), err)
	}

	target := s.target("GetRecords")
	first, err := s.readOne(ctx, iterator)
	keyRefused := strings.HasPrefix(awscall.Code(err), "KMS")
	switch {
	case fanOut && awscall.KindOf(err) == awscall.Denied && !keyRefused:
		*f = append(*f, Finding{warning, err.Error() + "; fan-out needs it for what a subscription does not tell"})
	case iterator == nil:
		f.recordRefusal(target, err, "there is no iterator to try it with")
	default:
		f.record(target, err)
	}

	if summary.EncryptionType != types.EncryptionTypeKms || keyRefused {
		return
	}
	resource := fmt.Sprintf("key %q of %s", aws.ToString(summary.KeyId), target.Resource)
	key := awscall.Target{Action: "kms:Decrypt", Resource: resource}
	if iterator == nil || err != nil {
		f.add(unproven, key, "no record could be read to try it on")
		return
	}
	s.checkDecryption(ctx, f, key, first, shardIDs[1:min(len(shardIDs), searchedShards)])
}

// checkDecryption goes on from a first reply, and then through other shards, until it has a record.
func (s *Stream) checkDecryption(
	ctx context.Context, f *findings, key awscall.Target, first *sdk.GetRecordsOutput, otherShards []string,
) {
	record, err := s.followToRecord(ctx, first)
	for _, shardID := range otherShards {
		if record != nil || err != nil {
			break
		}
		record, err = s.oldestRecord(ctx, shardID)
	}
	switch {
	case awscall.KindOf(err) == awscall.Denied:
		f.record(key, err)
	case err != nil:
		f.add(unproven, key, "the search for a record to try it on failed: %v", err)
	case record == nil:
		f.add(unproven, key, "a short search found no record to try it on")
	case record.EncryptionType != types.EncryptionTypeKms:
		f.add(unproven, key, "the record that was read is not encrypted")
	default:
		f.record(key, nil)
	}
}

func (s *Stream) oldestRecord(ctx context.Context, shardID string) (*types.Record, error) {
	iterator, err := s.openOldest(ctx, shardID)
	if err != nil || iterator == nil {
		return nil, err
	}
	first, err := s.readOne(ctx, iterator)
	if err != nil {
		return nil, err
	}
	return s.followToRecord(ctx, first)
}

// followToRecord returns nil if the shard has no record, or none within the search's reach.
func (s *Stream) followToRecord(ctx context.Context, page *sdk.GetRecordsOutput) (*types.Record, error) {
	for pages := 1; len(page.Records) == 0; pages++ {
		atTip := page.MillisBehindLatest != nil && *page.MillisBehindLatest == 0
		if atTip || page.NextShardIterator == nil || pages == searchedPages {
			return nil, nil
		}
		err := retry.Sleep(ctx, searchInterval)
		if err != nil {
			return nil, err
		}
		page, err = s.readOne(ctx, page.NextShardIterator)
		if err != nil {
			return nil, err
		}
	}
	return &page.Records[0], nil
}

func (s *Stream) openOldest(ctx context.Context, shardID string) (iterator *string, err error) {
	name, streamARN := s.address()
	out, err := try(ctx, s, s.target("GetShardIterator"), &sdk.GetShardIteratorInput{
		StreamName: name, StreamARN: streamARN, ShardId: &shardID,
		ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
	}, s.clients.Kinesis.GetShardIterator)
	if err != nil {
		return nil, err
	}
	return out.ShardIterator, nil
}

// readOne makes the call even without an iterator, since a missing permission is still refused as such.
func (s *Stream) readOne(ctx context.Context, iterator *string) (*sdk.GetRecordsOutput, error) {
	_, streamARN := s.address()
	in := &sdk.GetRecordsInput{ShardIterator: iterator, StreamARN: streamARN, Limit: new(int32(1))}
	if iterator == nil {
		in.ShardIterator = new("none")
	}
	return try(ctx, s, s.target("GetRecords"), in, s.clients.Kinesis.GetRecords)
}
