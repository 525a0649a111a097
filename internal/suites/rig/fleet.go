package rig

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

// Roles are indexes into what StartFleet returns.
var Roles = map[string]int{"leader": 0, "follower": 1}

// Clients returns every client so far, in the order they were made.
func (r *Rig) Clients() []*Client { return r.clients.All() }

// StartFleet starts n clients named a, b and so on, of which the first leads,
// and waits until they share the shards.
func (r *Rig) StartFleet(n, shards int, h kinlease.Handler, options ...kinlease.Option) []*Client {
	r.T.Helper()
	var fleet []*Client
	for i := range n {
		fleet = append(fleet, r.New(string(rune('a'+i)), options...).Go(h))
		r.Until(time.Second, "the first client leads", func() bool { return fleet[0].Status().Leader })
	}
	r.Settle(shards)
	return fleet
}

// StartBusyFleet is StartFleet with a producer. It returns once every shard has delivered.
func (r *Rig) StartBusyFleet(n, shards int, options ...kinlease.Option) (fleet []*Client, stopProducing func()) {
	r.T.Helper()
	fleet = r.StartFleet(n, shards, nil, options...)
	stopProducing = r.Produce(3*shards, 100*time.Millisecond)
	r.AwaitShardsDelivering(shards, 10*time.Second)
	return fleet, stopProducing
}

// RunSuccessor runs a client for a second after it has taken a shard, and returns
// the numbers of the records it was given: those that no stored checkpoint covered.
//
// It leaves out the Rig's Options: with fan-out, that second could pass in waiting
// for the last owner's subscription to end.
func (r *Rig) RunSuccessor(options ...kinlease.Option) []int {
	r.T.Helper()
	next := r.newClient(App, r.Source, "successor", slices.Concat(Figures(), options)).Go(nil)
	r.Until(30*time.Second, "the successor holds a shard", func() bool { return next.Holds() > 0 })
	time.Sleep(time.Second)
	require.NoError(r.T, next.Stop())
	return r.DeliveredTo(next.Name)
}

// Owner returns the living client that holds a shard, or nil.
func (r *Rig) Owner(shard string) *Client {
	for _, c := range r.Clients() {
		if !c.Killed() && slices.ContainsFunc(c.Status().Shards, func(held kinlease.Shard) bool { return held.ShardID == shard }) {
			return c
		}
	}
	return nil
}
