package rig

import (
	"fmt"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Until lets virtual time pass until done holds, and returns how much that took.
func (r *Rig) Until(limit time.Duration, what string, done func() bool) time.Duration {
	r.T.Helper()
	began := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		require.Less(r.T, time.Since(began), limit, "waiting until %s", what)
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

// Settle waits until the living clients hold the given number of shards between
// them, evenly, and returns how long that took.
func (r *Rig) Settle(shards int) time.Duration {
	r.T.Helper()
	return r.Until(time.Minute, "the shards are shared evenly", func() bool {
		total, least, most := 0, shards, 0
		for _, c := range r.Clients() {
			if c.Running() && !c.Killed() {
				held := c.Holds()
				total, least, most = total+held, min(least, held), max(most, held)
			}
		}
		return total == shards && most-least <= 1
	})
}

// AwaitHolding waits until a client holds so many shards, and returns how long that took.
func (r *Rig) AwaitHolding(c *Client, shards int) time.Duration {
	r.T.Helper()
	return r.Until(30*time.Second, fmt.Sprint(c.Name, " holds ", shards), func() bool { return c.Holds() == shards })
}

// AwaitDeliveries waits until there have been n deliveries in all, and returns how long that took.
func (r *Rig) AwaitDeliveries(n int, limit time.Duration) time.Duration {
	r.T.Helper()
	return r.Until(limit, fmt.Sprint(n, " records are delivered"), func() bool { return len(r.Deliveries()) >= n })
}

// AwaitShardsDelivering waits until n shards have each delivered a further record, and returns how long that took.
func (r *Rig) AwaitShardsDelivering(n int, limit time.Duration) time.Duration {
	r.T.Helper()
	seen, from := map[string]bool{}, len(r.Deliveries())
	return r.Until(limit, fmt.Sprint(n, " shards deliver"), func() bool {
		for _, d := range r.Deliveries()[from:] {
			seen[d.ShardID] = true
			from++
		}
		return len(seen) >= n
	})
}

// AwaitAll waits until every record that Put wrote has been delivered, requires
// each key's to have come in order, and returns how many were repeated.
func (r *Rig) AwaitAll(limit time.Duration) (repeated int) {
	r.T.Helper()
	misordered, checked := 0, -1
	r.Until(limit, "every record is delivered", func() bool {
		if n := len(r.Deliveries()); n != checked {
			var missing int
			checked = n
			missing, repeated, misordered = r.Tally()
			return missing == 0
		}
		return false
	})
	require.Zero(r.T, misordered, "records out of key order")
	return repeated
}

// AwaitExactlyOnce is AwaitAll, and fails the test if a record has been repeated two scans later.
func (r *Rig) AwaitExactlyOnce(limit time.Duration) {
	r.T.Helper()
	r.AwaitAll(limit)
	time.Sleep(2 * Scan)
	_, repeated, _ := r.Tally()
	assert.Zero(r.T, repeated, "repeated records")
}
