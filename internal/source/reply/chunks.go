package reply

import "strings"

// The chunk sizes bound what one kept record pins. Strings are kept apart from
// data because a checkpoint holds on to a sequence number for long.
const (
	dataChunkSize = 64 << 10
	textChunkSize = 16 << 10
)

// chunks packs neighbouring records into shared allocations. Its methods take
// the number of records expected, this one included, so that a small reply
// gets small chunks.
type chunks struct {
	free    []byte
	strings strings.Builder
}

// room returns size bytes to write to. They are offered again until taken.
func (c *chunks) room(size, expected int) []byte {
	if size > len(c.free) {
		if size > dataChunkSize/8 { // Sharing would waste too much of each chunk.
			expected = 1
		}
		c.free = make([]byte, chunkSize(size, expected, dataChunkSize))
	}
	return c.free[:size]
}

// take gives away, for good, the bytes that room last offered.
func (c *chunks) take(size int) []byte {
	data := c.free[:size:size]
	c.free = c.free[size:]
	return data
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
