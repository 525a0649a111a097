package rig

import (
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
)

func (r *Rig) recordWrite(_ string, before, after dynamo.Item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if after == nil {
		delete(r.rows, before.String("id"))
		r.deleted = append(r.deleted, before.String("id"))
		return
	}
	r.rows[after.String("id")] = after
}

// Rows returns the stored rows of one kind. It does not tell applications apart.
func (r *Rig) Rows(kind string) []dynamo.Item {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.rows)), func(row dynamo.Item) bool { return row.String("kind") != kind })
}

// Lease returns a shard's row, or nil.
func (r *Rig) Lease(shard string) dynamo.Item {
	for _, row := range r.Rows("lease") {
		if strings.HasSuffix(row.String("id"), shard) {
			return row
		}
	}
	return nil
}

// DeletedRows returns the sort keys that have the prefix, of the rows deleted so far.
func (r *Rig) DeletedRows(prefix string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.deleted), func(id string) bool { return !strings.HasPrefix(id, prefix) })
}

// Checkpointed returns how many of a shard's records its stored checkpoint covers.
func (r *Rig) Checkpointed(shard string) int {
	sequence := r.Lease(shard).String("sequence")
	covered := 1 + slices.IndexFunc(r.Records(shard), func(record kinesis.Record) bool { return record.Sequence == sequence })
	require.True(r.T, covered > 0 || sequence == "", "the checkpoint of %s is none of its records", shard)
	return covered
}
