package kinesis

import (
	"fmt"
	"strconv"
	"strings"
)

// A sequence number has 56 digits: 24 for the stream's incarnation, 12 for the
// shard and 20 for an offset in the shard. Records lie a stride apart, which
// leaves room for the numbers that name no record: a shard's first and last,
// and a subscription's continuation.
const (
	offsetDigits = 20
	offsetZeros  = "00000000000000000000"
	stride       = 1_000_000_000
)

func (st *stream) sequencePrefix() string { return fmt.Sprintf("49%022d", st.incarnation) }

func recordOffset(position int) int64 { return (int64(position) + 1) * stride }

// offsetBefore returns the nth offset between position and the record before it.
func offsetBefore(position int, n int64) int64 {
	return int64(position)*stride + min(max(n, 1), stride-1)
}

func appendSequence(dst []byte, prefix string, offset int64) []byte {
	var scratch [offsetDigits]byte
	digits := strconv.AppendInt(scratch[:0], offset, 10)
	return append(append(append(dst, prefix...), offsetZeros[len(digits):]...), digits...)
}

func (sh *shard) sequence(offset int64) string {
	var scratch [64]byte
	return string(appendSequence(scratch[:0], sh.prefix, offset))
}

// positionOf returns the position at a sequence number, or after it.
func (sh *shard) positionOf(sequence string, after bool) (int, error) {
	digits, ours := strings.CutPrefix(sequence, sh.prefix)
	offset, err := strconv.ParseInt(digits, 10, 64)
	if !ours || err != nil || len(digits) != offsetDigits || offset < 0 || offset >= recordOffset(sh.end) {
		origin := "stream"
		if strings.HasPrefix(sequence, sh.stream.sequencePrefix()) {
			origin = "shard"
		}
		return 0, refuse(codeInvalid,
			"StartingSequenceNumber %s used in GetShardIterator on shard %s in stream %s under account %s is invalid because it did not come from this %s.",
			sequence, sh.id, sh.stream.name, Account, origin)
	}
	if !after {
		offset = max(offset-1, 0)
	}
	return int(offset / stride), nil
}
