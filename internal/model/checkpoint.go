// Package model has the values that the other packages pass to each other. It
// does no I/O.
package model

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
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

// Compare orders two places in one shard. Zero sorts first.
func (c Checkpoint) Compare(other Checkpoint) int {
	return cmp.Or(CompareSequences(c.Sequence, other.Sequence), cmp.Compare(c.Sub, other.Sub))
}

// Covers reports whether a record is at or before the checkpoint.
func (c Checkpoint) Covers(record Checkpoint) bool {
	return c.Compare(record) >= 0 || c.Sequence == record.Sequence && !c.Partial
}

// Behind reports whether other has consumed more.
func (c Checkpoint) Behind(other Checkpoint) bool {
	return !c.Covers(other) || c.Sequence == other.Sequence && c.Partial && !other.Partial
}

const (
	// maxSequenceDigits is Kinesis's limit.
	maxSequenceDigits = 129
	maxCheckpointText = 256
)

var checkpointPattern = regexp.MustCompile(`^([0-9]+)(?:/([0-9]+))?$`)

// ParseCheckpoint reads what String writes, and sets only Sequence and Sub. It allows spaces around the text.
func ParseCheckpoint(text string) (Checkpoint, error) {
	if len(text) > maxCheckpointText {
		return Checkpoint{}, fmt.Errorf("%.40q... is not a record's place: it has %d bytes, and the limit is %d", text, len(text), maxCheckpointText)
	}
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return Checkpoint{}, nil
	}
	parts := checkpointPattern.FindStringSubmatch(trimmed)
	if parts == nil {
		return Checkpoint{}, fmt.Errorf("%q is not a record's place: want SEQUENCE or SEQUENCE/INDEX, in decimal digits alone", text)
	}
	c := Checkpoint{Sequence: cmp.Or(strings.TrimLeft(parts[1], "0"), "0")}
	if len(c.Sequence) > maxSequenceDigits {
		return Checkpoint{}, fmt.Errorf("%q is not a record's place: a sequence number has at most %d digits", text, maxSequenceDigits)
	}
	sub, err := strconv.ParseInt(cmp.Or(parts[2], "0"), 10, 32)
	if err != nil {
		return Checkpoint{}, fmt.Errorf("%q is not a record's place: the index after the slash is too large for an aggregate", text)
	}
	c.Sub = int(sub)
	return c, nil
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

// Earlier returns the earlier of two times.
func Earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
