// Package model has the values that the other packages pass to each other. It
// does no I/O.
package model

import (
	"cmp"
	"strconv"
	"time"
)

// Checkpoint is the last record consumed. The zero value is before every record.
type Checkpoint struct {
	Sequence string
	// Sub is the record's index inside a KPL aggregate.
	Sub int
	// Partial means that the Kinesis record may hold more user records after
	// Sub, so reading resumes at Sequence rather than after it.
	Partial bool
	// Arrival is by Kinesis's clock; zero if unknown.
	Arrival time.Time
}

// IsZero reports whether nothing has been consumed.
func (c Checkpoint) IsZero() bool { return c.Sequence == "" }

// String is SEQUENCE, or SEQUENCE/INDEX after the first record of an aggregate.
func (c Checkpoint) String() string {
	if c.Sub > 0 {
		return c.Sequence + "/" + strconv.Itoa(c.Sub)
	}
	return c.Sequence
}

// CompareSequences orders two sequence numbers, which are decimals without
// leading zeros and too long for any integer type.
func CompareSequences(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
