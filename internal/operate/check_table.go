package operate

import (
	"context"
	"fmt"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/tablestream"
)

// checkTable tries each call that reading a table's stream takes.
func (s *Stream) checkTable(ctx context.Context, table *tablestream.Source) (f findings) {
	described := s.describe(ctx, model.Stream{})
	if s.Label == "" || described != nil {
		f.record(table.Target("DescribeTable"), described)
	}
	if described != nil {
		for _, operation := range []string{"DescribeStream", "GetShardIterator", "GetRecords"} {
			f.add(unproven, table.Target(operation), "the stream's ARN is not known")
		}
		return f
	}
	if s.closed {
		text := fmt.Sprintf("stream %q: it is turned off, so it gets no more changes", s.StreamRef)
		f = append(f, Finding{warning, text})
	}
	f.record(table.Target("DescribeStream"), s.list(ctx))
	s.checkTableReading(ctx, &f, table)
	if s.Label != "" {
		return f
	}
	err := patiently(ctx, func() error { return table.TryListStreams(ctx) })
	if awscall.KindOf(err) == awscall.Denied {
		text := err.Error() + "; without it, a stream that is on only briefly may be passed over"
		f = append(f, Finding{warning, text})
	} else {
		f.record(table.Target("ListStreams"), err)
	}
	return f
}

func (s *Stream) checkTableReading(ctx context.Context, f *findings, table *tablestream.Source) {
	shardIDs := s.shardIDs()
	shardID := tablestream.NoShard
	if len(shardIDs) > 0 {
		shardID = shardIDs[len(shardIDs)-1]
	}
	var iterator string
	err := patiently(ctx, func() (err error) {
		iterator, err = table.TryIterator(ctx, shardID)
		return err
	})
	if len(shardIDs) == 0 {
		f.recordRefusal(table.Target("GetShardIterator"), err, "no shard is known to try it on")
	} else {
		f.record(table.Target("GetShardIterator"), err)
	}
	err = patiently(ctx, func() error { return table.TryRecords(ctx, shardID, iterator) })
	if iterator == "" {
		f.recordRefusal(table.Target("GetRecords"), err, "there is no iterator to try it with")
	} else {
		f.record(table.Target("GetRecords"), err)
	}
}
