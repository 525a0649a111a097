//go:build unix

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/release"
	"github.com/kinlease/kinlease/testutil"
)

const consumerPackage = "internal/suites/compat/consumer"

func TestMixedFleetHandlesEachRecordOnceAndInOrder(t *testing.T) { release.Each(t, runMixedFleets) }

func runMixedFleets(t *testing.T, releasedTree, currentTree release.Tree) {
	t.Parallel()
	require.NoError(t, os.CopyFS(filepath.Join(string(releasedTree), "compatconsumer"), os.DirFS("consumer")))
	released := version{"released", releasedTree.Build(t, "compatconsumer")}
	current := version{"current", currentTree.Build(t, consumerPackage)}

	t.Run("upgrade and rollback", func(t *testing.T) {
		t.Parallel()
		deployAndRevert(newFleet(t), released, current)
	})
	// Here the release meets tables and rows that it did not create.
	t.Run("downgrade and upgrade", func(t *testing.T) {
		t.Parallel()
		deployAndRevert(newFleet(t), current, released)
	})
	t.Run("streams change under the release's leader", func(t *testing.T) {
		t.Parallel()
		changeStreams(newFleet(t), released, current)
	})
	t.Run("the release's leader leaves a table's rows alone", func(t *testing.T) {
		t.Parallel()
		leadBesideATable(newFleet(t), released, current)
	})
	t.Run("the watermark waits for the release", func(t *testing.T) {
		t.Parallel()
		holdUpTheWatermark(t, released, current)
	})
	t.Run("a pause and a reset are refused beside the release", func(t *testing.T) {
		t.Parallel()
		operateBesideTheRelease(t, released, current)
	})
}

// changeStreams has a follower, which is already part of the fleet, add the stream and remove it again.
func changeStreams(f *fleet, leading, following version) {
	const empty = "refunds"
	require.NoError(f.t, f.server.CreateStream(empty, 1))
	leader := f.join(leading)
	f.awaitLeader(leader)
	var claimed atomic.Bool
	f.server.Inject(func(call testutil.Call) testutil.Fault {
		claimed.CompareAndSwap(false, call.Stream == empty && call.Operation == "GetRecords")
		return testutil.Fault{}
	})
	follower := f.start(following, empty)
	f.until("the follower reads its first stream", claimed.Load)

	_, err := fmt.Fprintf(follower.stdin, "-%s\n+%s\n", empty, stream)
	require.NoError(f.t, err)
	f.awaitWork("a stream was added")
	_, err = fmt.Fprintf(follower.stdin, "-%s\n", stream)
	require.NoError(f.t, err)
	f.until("the leader has every shard again", func() bool {
		return !slices.ContainsFunc(f.shards, func(shard string) bool { return f.reader(shard) != leader.name })
	})
	f.finish()
}

// deployAndRevert replaces two clients one at a time, and then replaces them back.
// Half way through each deploy it reshards, under a leader of the outgoing version.
// A leader leaves only when one other client remains, which decides its successor.
func deployAndRevert(f *fleet, original, replacement version) {
	leader := f.join(original)
	f.awaitLeader(leader)
	follower := f.join(original)

	for _, incoming := range []version{replacement, original} {
		successor := f.join(incoming)
		f.leave(follower)
		reshard(f, leader, successor)
		f.leave(leader)
		f.awaitLeader(successor)
		leader, follower = successor, f.join(incoming)
	}
	f.finish()
}

// reshard splits a shard of each client, and then merges a shard of one with a shard of the other.
func reshard(f *fleet, leader, follower *client) {
	// The follower's reads are slow, so its parent shards still have unread records
	// when the leader lists their children. Reading a child early then breaks key order.
	defer f.server.Inject(func(call testutil.Call) testutil.Fault {
		if call.Caller == follower.name && call.Operation == "GetRecords" {
			return testutil.Delay(700 * time.Millisecond)
		}
		return testutil.Fault{}
	})()

	f.produce(keyCount)
	for _, c := range []*client{leader, follower} {
		i := slices.IndexFunc(f.shards, func(shard string) bool { return f.reader(shard) == c.name })
		children, err := f.server.Split(stream, f.shards[i])
		require.NoError(f.t, err)
		f.shards = slices.Replace(f.shards, i, i+1, children[:]...)
	}
	f.produce(keyCount)
	f.awaitWork("two splits")

	f.produce(keyCount)
	i := slices.IndexFunc(f.shards, func(shard string) bool { return f.reader(shard) != f.reader(f.shards[0]) })
	child, err := f.server.Merge(stream, f.shards[i-1], f.shards[i])
	require.NoError(f.t, err)
	f.shards = slices.Replace(f.shards, i-1, i+1, child)
	f.produce(keyCount)
	f.awaitWork("a merge")

	require.Equal(f.t, leader.name, f.history.leader, "the leader during the reshard")
}
