package kinlease

import (
	"context"
	"crypto/md5"
	"math/big"

	"github.com/kinlease/kinlease/internal/health"
)

// Event is what a hook is told. Its Shard is empty, or names only the stream,
// when the event concerns no one shard.
type Event struct {
	Shard
	// Records and Bytes say how much was fetched, counting a KPL aggregate as one
	// record. For Checkpointed, Records is how many the checkpoint advanced by.
	Records, Bytes int
	Err            error
	// Reason is set for Draining, Released and Error, and in [Status.Trouble].
	Reason Reason
	// Record is the one retried, skipped, parked or stalled on, if there is one. It is a
	// copy that cannot be answered, and shares its Data with the handler's. In
	// [Status.Trouble], Data is nil if it is over 4 KiB.
	Record *Record `json:"-"`
	// Checkpoint is what the lease table holds. It is set for the function of
	// [WithSinkCheckpoints], and for Acquired, Checkpointed and Released.
	Checkpoint Checkpoint
	// These are set for that function and for Acquired, so that state can follow its keys through
	// a reshard. A split has one parent, and a merge two. They are empty only for a
	// closed shard that has expired, which is reported.
	ParentShardID, AdjacentParentShardID string
	HashKeys                             HashKeyRange
}

// HashKeyRange is a shard's share of the keys. Start and End are decimal and
// inclusive, as Kinesis gives them.
type HashKeyRange struct{ Start, End string }

// Contains reports whether Kinesis puts records with this partition key in the range. It is
// wrong for records put with an explicit hash key, and for a stream that ignores keys.
// The zero range, which a table's shard has, contains none.
func (r HashKeyRange) Contains(partitionKey string) bool {
	sum := md5.Sum([]byte(partitionKey))
	key := new(big.Int).SetBytes(sum[:])
	start, startOK := new(big.Int).SetString(r.Start, 10)
	end, endOK := new(big.Int).SetString(r.End, 10)
	return startOK && endOK && start.Cmp(key) <= 0 && key.Cmp(end) <= 0
}

// Reason says why an event happened. Values are stable, and the set may grow.
// Logs, metrics and the command use the same words.
type Reason string

// The reasons of Draining and Released events. Error events and [Status.Trouble] may have them too, but no
// Error event has ReasonPaused.
const (
	ReasonHandedOver   = Reason(health.HandedOver)   // "handed_over": a rebalance, a stop or the stop position
	ReasonShardEnded   = Reason(health.ShardEnded)   // "shard_ended": a closed shard was read to its end
	ReasonLost         = Reason(health.Lost)         // "lost": see [ErrLeaseLost]
	ReasonDrainTimeout = Reason(health.DrainTimeout) // "drain_timeout": see [ErrDrainTimeout]
	ReasonDeclined     = Reason(health.Declined)     // "declined": the Acquired or Draining hook failed
	ReasonParked       = Reason(health.Parked)       // "parked": see [WithParking]
	ReasonPaused       = Reason(health.Paused)       // "paused": by `kinlease pause`, or for a reset
)

// The other reasons of Error events and [Status.Trouble].
const (
	ReasonRetried     = Reason(health.Retried)     // "retried": a handler failed, and is called again
	ReasonSkipped     = Reason(health.Skipped)     // "skipped": a record failed, and the checkpoint passes it
	ReasonStalled     = Reason(health.Stalled)     // "stalled": see [ErrStalled]
	ReasonPossibleGap = Reason(health.PossibleGap) // "possible_gap": see [ErrPossibleGap]
	ReasonNoRoom      = Reason(health.NoRoom)      // "no_room": [WithMaxShards] leaves shards unread
	ReasonThrottled   = Reason(health.Throttled)   // "throttled": AWS refused a call for a quota
	ReasonDenied      = Reason(health.Denied)      // "denied": a permission, a key or credentials
	ReasonMissing     = Reason(health.Missing)     // "missing": a stream, table or consumer was not found
	ReasonAWS         = Reason(health.AWS)         // "aws": any other failed call
	ReasonOther       = Reason(health.Other)       // "other": anything else
)

// Hooks are told what a Consumer does. Any field may be nil. Hooks of different
// shards run side by side, and any of them may call the Consumer's methods.
//
// Acquired and Draining take turns with the shard's handler calls and may block;
// their context ends with the lease. The others run beside handler calls and
// should return quickly. After 5 s, or for Released the drain timeout if that is
// longer, the call's context is cancelled and the Consumer goes on without it.
// That, a panic or [runtime.Goexit] is reported like any other trouble.
type Hooks struct {
	// Acquired runs before a shard's first record, once a listing has given the
	// shard's parents and hash keys. An error gives the shard back. If the shard
	// is given up meanwhile, the context is cancelled a second later.
	Acquired func(context.Context, Event) error
	// Draining runs after a shard's last handler call, at the shard's end too, but
	// not if the lease was lost: flush and acknowledge here. An error ends the
	// drain at once, and leaves what is unacknowledged to the next owner.
	Draining func(context.Context, Event) error
	// Released is the last event of each lease. Its Err is nil, [ErrShardEnded],
	// [ErrLeaseLost] or [ErrDrainTimeout].
	Released func(context.Context, Event)
	// Fetched runs for each reply from Kinesis, even an empty one, and
	// Checkpointed for each stored checkpoint.
	Fetched, Checkpointed func(context.Context, Event)
	// Error is told of trouble that does not stop Run: whatever is being retried,
	// skipped records, shards that nobody has room for, [ErrPossibleGap] and [ErrStalled].
	// If it falls a second behind with one kind of trouble on one shard, it is told only
	// the latest of that kind. It is told of every skip and every gap, however slow it is.
	Error func(context.Context, Event)
}

// hookSet is every Hooks given, by event.
type hookSet struct {
	acquired, draining                      []func(context.Context, Event) error
	released, fetched, checkpointed, errors []func(context.Context, Event)
}

func (s *hookSet) add(h Hooks) {
	s.acquired = appendHook(s.acquired, h.Acquired)
	s.draining = appendHook(s.draining, h.Draining)
	s.released = appendHook(s.released, h.Released)
	s.fetched = appendHook(s.fetched, h.Fetched)
	s.checkpointed = appendHook(s.checkpointed, h.Checkpointed)
	s.errors = appendHook(s.errors, h.Error)
}

func appendHook[F func(context.Context, Event) | func(context.Context, Event) error](hooks []F, hook F) []F {
	if hook == nil {
		return hooks
	}
	return append(hooks, hook)
}
