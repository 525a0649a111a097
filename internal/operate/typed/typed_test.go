package typed

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShardsAsTheyAreTyped(t *testing.T) {
	var ids []string
	for _, name := range List([]string{" 3", "03 ", "", "ShardId-000000000003\r", "shardid-3;shard-3", "\u00a0'3'\u200b 3"}) {
		ids = append(ids, Shard(name))
	}
	assert.Len(t, ids, 7)
	for _, id := range ids {
		assert.Equal(t, "shardId-000000000003", id)
	}
	assert.Equal(t, "3-5", Shard("3-5"))
}
