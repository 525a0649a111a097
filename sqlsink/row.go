package sqlsink

import (
	"fmt"

	"github.com/kinlease/kinlease"
)

// shardKey has the StreamID, since sequence numbers start again in a recreated stream.
type shardKey struct{ streamID, shardID string }

func keyOf(shard kinlease.Shard) shardKey { return shardKey{shard.StreamID, shard.ShardID} }

// row is one shard's in kinlease_positions. The zero value stands for a missing one.
type row struct {
	shardKey
	// checkpoint is text, as an operator may have written it.
	checkpoint string
	// claim is drawn at random by each claim. Unlike a lease's epoch, it rests on no clock and no other table, and
	// no backup from before the claim can have it.
	claim   int64
	parents [2]string
	// firstArrival is of the shard's first committed record, in Unix milliseconds. It is 0 until there is one.
	firstArrival int64
}

const rowColumns = "stream_id, shard_id, checkpoint, claim, parent_id, adjacent_parent_id, first_arrival_ms"

// fields are in the order of rowColumns.
func (r *row) fields() []any {
	return []any{&r.streamID, &r.shardID, &r.checkpoint, &r.claim, &r.parents[0], &r.parents[1], &r.firstArrival}
}

func (r row) position() (kinlease.Checkpoint, error) {
	position, err := kinlease.ParseCheckpoint(r.checkpoint)
	if err != nil {
		return position, fmt.Errorf("correct the checkpoint of %s in kinlease_positions: %w", r.shardID, err)
	}
	return position, nil
}

// follows reports whether the commits of one claim can have led from an earlier row to this one.
func (r row) follows(earlier row) bool {
	if r.claim != earlier.claim {
		return false
	}
	if r.checkpoint == earlier.checkpoint {
		return true
	}
	now, nowErr := r.position()
	before, beforeErr := earlier.position()
	return nowErr == nil && beforeErr == nil && now.Compare(before) > 0
}
