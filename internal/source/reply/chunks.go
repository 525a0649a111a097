package reply

import "strings"

// The chunk sizes bound what one kept record pins. Strings are kept apart from
// data because a checkpoint holds on to a sequence number for long.
const (
	dataChunkSize = 128 << 10
	textChunkSize = 32 << 10
)

// chunks packs neighbouring records into shared allocations. Its methods take
// the number of records expected, this one included, so that a small reply
// gets small chunks.
type chunks struct {
	free    []byte
	strings strings.Builder
}

// room returns size bytes to write to. Until they are claimed, it may offer
// them again.
func (c *chunks) room(size, expected int) []byte {
	if size > len(c.free) {
		if size > dataChunkSize/8 { // Sharing would waste too much of each chunk.
			return make([]byte, size)
		}
		c.free = make([]byte, chunkSize(size, expected, dataChunkSize))
	}
	return c.free[:size:size]
}

// claim gives away, for good, the bytes that room last offered.
func (c *chunks) claim(size int) {
	if size <= len(c.free) { // Otherwise they were allocated on their own.
		c.free = c.free[size:]
	}
}

// text copies a record's two strings.
func (c *chunks) text(key, sequence []byte, expected int) (string, string) {
	if size := len(key) + len(sequence); size > c.strings.Cap()-c.strings.Len() {
		c.strings.Reset()
		c.strings.Grow(chunkSize(size, expected, textChunkSize))
	}
	start := c.strings.Len()
	c.strings.Write(key)
	c.strings.Write(sequence)
	both := c.strings.String()[start:]
	return both[:len(key)], both[len(key):]
}

func chunkSize(size, expected, limit int) int {
	if expected > limit/size {
		return max(size, limit)
	}
	return size * expected
}
