package kinesis

import (
	"iter"

	"github.com/kinlease/kinlease/internal/kinesis/kpl"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/source"
)

// userRecords yields a list's user records, less those of its first record that
// were consumed before. Aggregates are unpacked one at a time, so that a page of
// tiny user records stays within its share of memory.
func userRecords(list reply.List, consumedBefore int, unpack bool) iter.Seq[*source.Record] {
	return func(yield func(*source.Record) bool) {
		var r source.Record
		var inner []kpl.Record
		for i, consumed := 0, consumedBefore; i < list.Len(); i, consumed = i+1, 0 {
			data, key := list.Content(i)
			r.Sequence, r.Arrival = list.Place(i)
			aggregate := false
			if unpack {
				inner, aggregate = kpl.Unpack(inner[:0], data)
			}
			switch {
			case aggregate:
				for sub := consumed; sub < len(inner); sub++ {
					r.Data, r.Key, r.Sub, r.Partial = inner[sub].Data, inner[sub].Key, sub, sub < len(inner)-1
					if !yield(&r) {
						return
					}
				}
			// A half-read aggregate that is no longer unpacked comes whole: repeat rather than skip.
			case consumed == 0 || kpl.IsAggregate(data):
				r.Data, r.Key, r.Sub, r.Partial = data, key, 0, false
				if !yield(&r) {
					return
				}
			}
		}
	}
}
