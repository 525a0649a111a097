package rig

import (
	"slices"
	"strconv"
	"time"

	"github.com/kinlease/kinlease"
)

// Delivery is a record that reached a handler.
type Delivery struct {
	*kinlease.Record
	Client string
	At     time.Time
	app    string
}

// ID returns the number of a record that Put wrote, or -1.
func ID(r *kinlease.Record) int {
	id, err := strconv.Atoi(string(Payload(r)))
	if err != nil {
		return -1
	}
	return id
}

// IDsOf returns the ID of each record.
func IDsOf(records []*kinlease.Record) (ids []int) {
	for _, record := range records {
		ids = append(ids, ID(record))
	}
	return ids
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

// DeliveredTo is IDs for one client.
func (r *Rig) DeliveredTo(client string) (ids []int) {
	for _, d := range r.Deliveries() {
		if d.Client == client {
			ids = append(ids, ID(d.Record))
		}
	}
	return ids
}

// DeliveredFrom is Deliveries for one shard.
func (r *Rig) DeliveredFrom(shard string) []Delivery {
	return slices.DeleteFunc(slices.Clone(r.Deliveries()), func(d Delivery) bool { return d.ShardID != shard })
}

// Payloads returns the data delivered to one client, or with "" to any.
func (r *Rig) Payloads(client string) (payloads []string) {
	for _, d := range r.Deliveries() {
		if client == "" || d.Client == client {
			payloads = append(payloads, string(d.Data))
		}
	}
	return payloads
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
