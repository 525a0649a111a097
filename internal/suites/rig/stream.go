package rig

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/fake/streams"
	"github.com/kinlease/kinlease/testutil"
)

// The first two shards of a new stream.
var (
	Shard0 = kinesis.ShardID(0)
	Shard1 = kinesis.ShardID(1)
)

// FixedKey is the partition key that PutTo and PutBytes use.
const FixedKey = "fixed"

// Put writes n records over 1,000 keys. Each record's data is its number, counted
// from 0. Tally and AwaitAll expect these records, and no others.
func (r *Rig) Put(n int) {
	for range n {
		id := r.nextID()
		r.PutKeyed(r.Source, fmt.Sprintf("key-%d", id%1000), id)
	}
}

func (r *Rig) nextID() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.produced++
	return r.produced - 1
}

// Produce calls Put(n) every period, until the returned function is called.
func (r *Rig) Produce(n int, period time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	stopped := make(chan struct{})
	r.background.Go(func() {
		defer close(stopped)
		for tick := time.Tick(period); ctx.Err() == nil; {
			r.Put(n)
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); <-stopped }
}

// PutKeyed writes one numbered record to the shard that its key hashes to.
func (r *Rig) PutKeyed(stream, key string, id int) {
	table, isTable := strings.CutPrefix(stream, streams.NamePrefix)
	if isTable {
		_, _, err := r.Streams.Append(table, Change(key, id, 0))
		assert.NoError(r.T, err)
		return
	}
	if _, _, err := r.Kinesis.Put(stream, key, []byte(strconv.Itoa(id))); err != nil {
		r.T.Errorf("put: %v", err)
	}
}

// PutRecord writes a record to one shard, whatever its key.
func (r *Rig) PutRecord(shard string, record kinesis.Record) {
	r.T.Helper()
	_, err := r.Kinesis.PutToShard(Stream, shard, record)
	require.NoError(r.T, err)
}

// PutBytes is PutRecord with FixedKey.
func (r *Rig) PutBytes(shard string, data []byte) {
	r.T.Helper()
	r.PutRecord(shard, kinesis.Record{Key: FixedKey, Data: data})
}

// PutTo is PutBytes for each of the payloads.
func (r *Rig) PutTo(shard string, payloads ...string) {
	r.T.Helper()
	for _, payload := range payloads {
		r.PutBytes(shard, []byte(payload))
	}
}

// Records returns what a shard holds.
func (r *Rig) Records(shard string) []kinesis.Record {
	r.T.Helper()
	records, err := r.Kinesis.Records(Stream, shard)
	require.NoError(r.T, err)
	return records
}

// Split splits a shard in half, and returns its children.
func (r *Rig) Split(shard string) (low, high string) {
	r.T.Helper()
	children, err := r.Kinesis.Split(Stream, shard)
	require.NoError(r.T, err)
	return children[0], children[1]
}

// Merge merges two adjacent shards, and returns their child.
func (r *Rig) Merge(low, high string) string {
	r.T.Helper()
	child, err := r.Kinesis.Merge(Stream, low, high)
	require.NoError(r.T, err)
	return child
}

// Aggregate packs numbered records, over seven keys, into one KPL aggregate.
func Aggregate(ids []int) []byte {
	var records []testutil.UserRecord
	for _, id := range ids {
		records = append(records, testutil.UserRecord{Key: fmt.Sprint("key-", id%7), Data: []byte(strconv.Itoa(id))})
	}
	return testutil.Aggregate(records...)
}

// Span returns the numbers from first up to, but without, end.
func Span(first, end int) (ids []int) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}
