package testutil_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/testutil"
)

func TestATablesShardsRollOverAndSplitButNeverMerge(t *testing.T) {
	const stream = "dynamodb:products"
	server, _ := start(t)
	rig.CreateTable(t, server.Config(), "products", types.StreamViewTypeKeysOnly)
	shards, err := server.Shards(stream)
	require.NoError(t, err)
	require.Len(t, shards, 1)
	first := shards[0].ID
	child, err := server.Roll(stream, first)
	require.NoError(t, err)
	halves, err := server.Split(stream, child)
	require.NoError(t, err)

	shards, err = server.Shards(stream)
	require.NoError(t, err)
	assert.Equal(t, []testutil.Shard{
		{ID: first},
		{ID: child, Parents: []string{first}},
		{ID: halves[0], Parents: []string{child}, Open: true},
		{ID: halves[1], Parents: []string{child}, Open: true},
	}, shards)

	_, err = server.Roll(stream, first)
	require.ErrorContains(t, err, first, "it is closed")
	_, err = server.Merge(stream, halves[0], halves[1])
	require.ErrorContains(t, err, "products")
	_, err = server.Roll("orders", "shardId-000000000000")
	require.ErrorContains(t, err, "orders", "it is no table")
}
