package reply

import "sync"

// lists has empty lists of records. Each is cleared, so that it keeps no record alive.
var lists sync.Pool

// newList returns an empty list with room for the expected number of records. A list that
// is far longer is left to the collector, since the budget does not count the unused part.
func newList(expected int) []Record {
	if expected == 0 {
		return nil
	}
	list, ok := lists.Get().(*[]Record)
	if ok && cap(*list) >= expected && cap(*list) <= 2*expected {
		return *list
	}
	return make([]Record, 0, expected+expected/8)
}

// Recycle offers a Reply's Records to a later Get. The caller must not use the list again.
func Recycle(records []Record) {
	if len(records) > 0 {
		clear(records)
		lists.Put(new(records[:0]))
	}
}
