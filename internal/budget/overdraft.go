package budget

// Overdraw counts bytes that are in memory already, whether or not there is room. Fetches wait for them.
func (b *Budget) Overdraw(size int64) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used += size
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.used -= size
		b.grantWaiting()
	}
}
