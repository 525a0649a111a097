package kinesis

import (
	"iter"

	"github.com/kinlease/kinlease/internal/kinesis/kpl"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/source"
)

// userRecords yields the user records of Kinesis records, less those of the first that were consumed before.
func userRecords(records []reply.Record, consumedBefore int, unpack bool) iter.Seq[*source.Record] {
	return func(yield func(*source.Record) bool) {
		var r source.Record
		for i, consumed := 0, consumedBefore; i < len(records); i, consumed = i+1, 0 {
			from := &records[i]
			r.Sequence, r.Arrival = from.Sequence, from.Arrival
			var aggregate kpl.Aggregate
			isAggregate := false
			if unpack || consumed > 0 {
				aggregate, isAggregate = kpl.Open(from.Data)
			}
			switch {
			case isAggregate && unpack:
				for sub, inner := range aggregate.From(consumed) {
					r.Data, r.Key, r.Sub, r.Partial = inner.Data, inner.Key, sub, sub < aggregate.Len-1
					if !yield(&r) {
						return
					}
				}
			// A half-read aggregate that is no longer unpacked comes whole: repeat rather than skip.
			case consumed == 0 || isAggregate:
				r.Data, r.Key, r.Sub, r.Partial = from.Data, from.Key, 0, false
				if !yield(&r) {
					return
				}
			}
		}
	}
}

// sizeAfterCut is what a page that was cut to maxBytes takes. Its first record is kept whatever its size.
func sizeAfterCut(page *source.Page, maxBytes int) int64 {
	return int64(max(maxBytes, page.Bytes*3/2))
}
