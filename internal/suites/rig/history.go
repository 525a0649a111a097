package rig

import (
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// Delivery is a record that reached a handler.
type Delivery struct {
	*kinlease.Record
	Client string
	At     time.Time
}

// ID returns the number of a record that Put wrote, or -1.
func ID(r *kinlease.Record) int {
	id, err := strconv.Atoi(string(r.Data))
	if err != nil {
		return -1
	}
	return id
}

// Deliveries returns all so far, in order.
func (r *Rig) Deliveries() []Delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deliveries[:len(r.deliveries):len(r.deliveries)]
}

// IDs returns the numbers of the records delivered so far, in order.
func (r *Rig) IDs() []int {
	var ids []int
	for _, d := range r.Deliveries() {
		ids = append(ids, ID(d.Record))
	}
	return ids
}

// Tally compares what Put wrote with what has been delivered. A record is
// misordered if its first delivery follows that of a later one with its key.
func (r *Rig) Tally() (missing, repeated, misordered int) {
	deliveries := r.Deliveries()
	r.mu.Lock()
	missing = r.produced
	r.mu.Unlock()
	seen, highest := make([]bool, missing), map[string]int{}
	for _, d := range deliveries {
		switch id := ID(d.Record); {
		case id < 0 || id >= len(seen):
		case seen[id]:
			repeated++
		default:
			seen[id] = true
			missing--
			if id < highest[d.PartitionKey] {
				misordered++
			}
			highest[d.PartitionKey] = max(highest[d.PartitionKey], id)
		}
	}
	return missing, repeated, misordered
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

// Pauses returns each shard's longest gap between two deliveries, of the gaps
// that end after from.
func (r *Rig) Pauses(from time.Time) map[string]time.Duration {
	pauses, last := map[string]time.Duration{}, map[string]time.Time{}
	for _, d := range r.Deliveries() {
		if before, ok := last[d.ShardID]; ok && d.At.After(from) {
			pauses[d.ShardID] = max(pauses[d.ShardID], d.At.Sub(before))
		}
		last[d.ShardID] = d.At
	}
	return pauses
}

// Moves returns how often each shard has been acquired since from.
func (r *Rig) Moves(from time.Time) map[string]int {
	r.mu.Lock()
	clients := r.clients
	r.mu.Unlock()
	moves := map[string]int{}
	for _, c := range clients {
		for _, e := range c.Events("Acquired") {
			if !e.At.Before(from) {
				moves[e.ShardID]++
			}
		}
	}
	return moves
}
