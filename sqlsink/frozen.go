package sqlsink

import (
	"context"
	"strconv"
	"sync"
	"time"
)

// This file bounds how long a client that has frozen inside a transaction keeps its locks.

const (
	leastIdleLimit = 10 * time.Second
	// idleHeadroom is how many times as long as its last call apply may take between two statements.
	idleHeadroom = 2
)

// idleLimit returns how long the server lets a transaction go without a
// statement. It follows apply's own time, or a slow apply could never commit.
func idleLimit(lastApply time.Duration) time.Duration {
	return max(leastIdleLimit, idleHeadroom*lastApply).Round(time.Second)
}

// postgresSafeguards ends the UPDATE of a batch, to spare a round trip. It sets the
// idle limit for the transaction, and marks the transaction with its claim for evict.
const postgresSafeguards = " RETURNING set_config('idle_in_transaction_session_timeout', ?, true), " +
	"pg_advisory_xact_lock_shared(claim)"

func idleSetting(idle time.Duration) string { return strconv.FormatInt(idle.Milliseconds(), 10) }

// evict ends the transaction of a shard's last claim on PostgreSQL, whose idle limit misses a client that has frozen
// inside a statement. That fails for another user's transaction, and then the idle limit is all there is.
func (t *table) evict(ctx context.Context, key shardKey) {
	if t.dialect != PostgreSQL {
		return
	}
	const statement = "SELECT pg_terminate_backend(pid) FROM pg_locks " +
		"WHERE locktype = 'advisory' AND objsubid = 1 " +
		"AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) " +
		"AND (classid::bigint << 32 | objid::bigint) = (SELECT claim FROM kinlease_positions" + ofShard + ")"
	_ = t.exec(ctx, statement, t.app, key.streamID, key.shardID)
}

// deferOrAtCancel returns a function to defer, which calls release unless the end of ctx has done so
// already. So a call of apply that ignores its context keeps nothing that other shards wait for.
func deferOrAtCancel(ctx context.Context, release func()) (deferred func()) {
	release = sync.OnceFunc(release)
	stop := context.AfterFunc(ctx, release)
	return func() {
		stop()
		release()
	}
}
