package reply

import (
	"math"
	"slices"
	"strings"
	"time"
)

// Record is a Kinesis record, with zero values where a field was absent. Its
// memory is shared with a few neighbours.
type Record struct {
	Data          []byte
	Key, Sequence string
	Arrival       time.Time
}

// List is a reply's records. It holds offsets into a few chunks rather than
// pointers, so the garbage collector has next to nothing in it to follow.
type List struct {
	entries []entry
	data    [][]byte
	text    []string // apart from data, because a checkpoint keeps a sequence number for long

	bytes      int
	unnumbered bool
}

type entry struct {
	arrival                          int64 // Unix nanoseconds, or undated
	data, dataStart, dataEnd         int32
	text, keyStart, keyEnd, sequence int32 // the sequence number runs from keyEnd to sequence
}

const undated = math.MinInt64

// Len returns the number of records.
func (l *List) Len() int { return len(l.entries) }

// Slice returns the records from i up to j.
func (l *List) Slice(i, j int) List {
	part := *l
	part.entries = l.entries[i:j]
	for _, e := range slices.Concat(l.entries[:i], l.entries[j:]) {
		part.bytes -= int(e.dataEnd - e.dataStart + e.keyEnd - e.keyStart)
	}
	return part
}

// At returns record i.
func (l *List) At(i int) (r Record) {
	r.Data, r.Key = l.Content(i)
	r.Sequence, r.Arrival = l.Place(i)
	return r
}

// Content is half of At. The halves are returned in registers, which the path per record needs.
func (l *List) Content(i int) (data []byte, key string) {
	e := &l.entries[i]
	return l.data[e.data][e.dataStart:e.dataEnd:e.dataEnd], l.text[e.text][e.keyStart:e.keyEnd]
}

// Place is the other half of At.
func (l *List) Place(i int) (sequence string, arrival time.Time) {
	e := &l.entries[i]
	if e.arrival != undated {
		arrival = time.Unix(0, e.arrival).UTC()
	}
	return l.text[e.text][e.keyEnd:e.sequence], arrival
}

// Bytes counts data and partition keys, as Kinesis's quota does.
func (l *List) Bytes() int { return l.bytes }

// Numbered reports whether every record of the reply has a sequence number.
func (l *List) Numbered() bool { return !l.unnumbered }

// The chunk sizes bound what one kept record pins.
const (
	dataChunkSize = 128 << 10
	textChunkSize = 32 << 10
	// For a larger record, sharing would waste too much of each chunk.
	maxSharedSize = dataChunkSize / 8
)

// builder packs neighbouring records into shared chunks. Its methods take the
// number of records expected, this one included, so that a small reply gets
// small chunks.
type builder struct {
	List
	shared  int    // the data chunk being filled
	free    []byte // the rest of it
	strings strings.Builder
}

// room returns size bytes to decode into. Until they are added, it may offer them again.
func (b *builder) room(size, expected int) []byte {
	if size > len(b.free) {
		if size > maxSharedSize {
			return make([]byte, size)
		}
		b.free = make([]byte, chunkSize(size, expected, dataChunkSize))
		b.shared, b.data = len(b.data), append(b.data, b.free)
	}
	return b.free[:size:size]
}

// add appends a record. Its data is kept, and its strings are copied.
func (b *builder) add(data, key, sequence []byte, arrival int64, expected int) {
	e := entry{arrival: arrival, data: int32(len(b.data)), dataEnd: int32(len(data))}
	if len(data) > 0 && len(b.free) > 0 && &data[0] == &b.free[0] {
		start := int32(len(b.data[b.shared]) - len(b.free))
		e.data, e.dataStart, e.dataEnd = int32(b.shared), start, start+int32(len(data))
		b.free = b.free[len(data):]
	} else {
		b.data = append(b.data, data)
	}

	if size := len(key) + len(sequence); len(b.text) == 0 || size > b.strings.Cap()-b.strings.Len() {
		b.strings.Reset()
		b.strings.Grow(chunkSize(max(1, size), expected, textChunkSize))
		b.text = append(b.text, "")
	}
	e.text, e.keyStart = int32(len(b.text)-1), int32(b.strings.Len())
	b.strings.Write(key)
	b.strings.Write(sequence)
	e.keyEnd, e.sequence = e.keyStart+int32(len(key)), int32(b.strings.Len())
	b.text[e.text] = b.strings.String()

	b.bytes += len(data) + len(key)
	b.unnumbered = b.unnumbered || len(sequence) == 0
	b.entries = append(b.entries, e)
}

func chunkSize(size, expected, limit int) int {
	if expected > limit/size {
		return max(size, limit)
	}
	return size * expected
}
