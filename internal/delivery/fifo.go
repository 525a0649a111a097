package delivery

// fifo is a queue that reuses its memory. The zero value is empty.
type fifo[T any] struct {
	ring         []T
	first, count int
}

func (f *fifo[T]) len() int { return f.count }

func (f *fifo[T]) push(item T) {
	if f.count == len(f.ring) {
		grown := make([]T, max(1, 2*len(f.ring)))
		n := copy(grown, f.ring[f.first:])
		copy(grown[n:], f.ring[:f.first])
		f.ring = grown
		f.first = 0
	}
	f.ring[(f.first+f.count)%len(f.ring)] = item
	f.count++
}

func (f *fifo[T]) pop() T {
	item := f.ring[f.first]
	clear(f.ring[f.first : f.first+1])
	f.first = (f.first + 1) % len(f.ring)
	f.count--
	return item
}
