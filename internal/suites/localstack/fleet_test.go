//go:build integration && unix

package localstack

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The journal fails the test at the first record that is lost, out of order, or repeated for any reason but the kill.
func TestAFleetGoesThroughAJoinADeployAKillASplitAndAMerge(t *testing.T) {
	eachTransport(t, 2, func(t *testing.T, a *app) {
		f := newFleet(a, shard0, shard1)
		f.launch("old-1")
		f.awaitWork("the start")

		f.launch("old-2")
		f.awaitWork("a join")

		// The others wait for this max age after the kill. As the only one left, new-1 becomes the leader.
		f.terminate("old-2")
		f.launch("new-1", "-max-age=20s")
		f.awaitWork("half of a deploy")
		f.terminate("old-1")
		f.launch("new-2")
		f.awaitWork("a deploy")

		f.kill("new-1")
		f.launch("new-3")
		f.awaitWork("a kill")

		// A parent has unread records as it closes, so a child that is read too early breaks the order.
		f.produce()
		f.split(shard1, 3)
		f.produce()
		f.open = []string{shard0, shard2, shard3}
		f.awaitWork("a split")

		f.produce()
		f.merge(shard0, shard2)
		f.produce()
		f.open = []string{shard4, shard3}
		f.awaitWork("a merge")

		f.finish()
		assert.Equal(t, a.fanOut != "", *a.summary().ConsumerCount == 1, "a fan-out consumer is registered")
	})
}
