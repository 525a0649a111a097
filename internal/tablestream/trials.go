package tablestream

import (
	"cmp"
	"context"
	"errors"

	sdk "github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/fetch"
)

// This file makes single calls, to learn whether they are allowed and get through.

// NoShard is a well-formed id that no shard has.
const NoShard = "shardId-00000000000000000000-00000000"

// Target names one of the source's calls.
func (s *Source) Target(operation string) awscall.Target { return s.client.target(operation, "") }

// Probe reads a shard's oldest record, to learn whether this client could.
func (s *Source) Probe(ctx context.Context, shardID string) error {
	return fetch.Probe(ctx, shardID, s.probeOnce)
}

func (s *Source) probeOnce(ctx context.Context, shardID string) error {
	iterator, err := s.TryIterator(ctx, shardID)
	if err != nil {
		return err
	}
	return s.TryRecords(ctx, shardID, iterator)
}

// TryIterator asks for one at a shard's oldest record.
func (s *Source) TryIterator(ctx context.Context, shardID string) (string, error) {
	stream, err := s.followed(ctx)
	if err != nil {
		return "", err
	}
	return s.client.iterator(ctx, stream, shardID, place{})
}

// TryRecords asks for one record. It does so without an iterator too,
// since a missing permission is still refused as such.
func (s *Source) TryRecords(ctx context.Context, shardID, iterator string) error {
	stream, err := s.followed(ctx)
	if err != nil {
		return err
	}
	iterator = cmp.Or(iterator, stream.FullARN()+"|none")
	body := &fetch.Body{Hold: budget.New(fetch.MaxReplySize).Account().Empty()}
	_, err = s.client.getRecords(ctx, stream, shardID, iterator, 1, body)
	if isTrimmed(err) || errors.Is(err, fetch.ErrNoRoom) {
		return nil
	}
	return err
}

// TryListStreams asks for the table's streams.
func (s *Source) TryListStreams(ctx context.Context) error {
	name, _ := s.client.ref.Table()
	in := &sdk.ListStreamsInput{TableName: &name}
	_, err := call(ctx, s.client, s.Target("ListStreams"), in, (*sdk.Client).ListStreams)
	return err
}
