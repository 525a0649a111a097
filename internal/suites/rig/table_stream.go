package rig

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/streams"
)

// The table of a TableScenario, and the names of its stream.
const (
	Table       = "products"
	TableStream = streams.NamePrefix + Table
	TableARN    = "arn:aws:dynamodb:us-east-1:000000000000:table/" + Table
)

// TableScenario is a Scenario whose Source is a table's stream of the given shards. The Kinesis stream has one.
func TableScenario(t *testing.T, shards int, test func(*testing.T, *Rig), tweaks ...func(*fake.Options)) {
	t.Helper()
	Scenario(t, 1, func(t *testing.T, r *Rig) {
		r.UseTable(shards)
		test(t, r)
	}, tweaks...)
}

// UseTable makes the table, and makes its stream the Source.
func (r *Rig) UseTable(shards int) {
	r.T.Helper()
	require.NoError(r.T, r.CreateStreamedTable(Table, shards))
	r.Source = TableStream
}

const payloadMark = `"number":{"N":"`

// Change returns the insertion of an item that holds a number, and so many bytes beside it.
func Change(key string, number, padding int) streams.Change {
	keyField := fmt.Sprintf(`"id":{"S":%q}`, key)
	filler := strings.Repeat("x", padding)
	item := fmt.Appendf(nil, `{%s,%s%d"},"padding":{"S":%q}}`, keyField, payloadMark, number, filler)
	return streams.Change{Partition: key, Keys: []byte("{" + keyField + "}"), New: item, Size: len(item)}
}

// Payload returns the number in a record of a Change, and the data of any other.
func Payload(r *kinlease.Record) []byte {
	_, rest, isChange := bytes.Cut(r.Data, []byte(payloadMark))
	if !isChange {
		return r.Data
	}
	number, _, _ := bytes.Cut(rest, []byte(`"`))
	return number
}

// OpenTableShards returns the ids of those of the table's latest stream, oldest first.
func (r *Rig) OpenTableShards() (ids []string) {
	r.T.Helper()
	shards, err := r.Streams.Shards(Table)
	require.NoError(r.T, err)
	for _, shard := range shards {
		if shard.Open() {
			ids = append(ids, shard.ID)
		}
	}
	return ids
}

// Roll closes a shard of the table, and returns its child.
func (r *Rig) Roll(shard string) string {
	r.T.Helper()
	child, err := r.Streams.Roll(Table, shard)
	require.NoError(r.T, err)
	return child
}

// RollAll closes every open shard of the table.
func (r *Rig) RollAll() {
	r.T.Helper()
	for _, shard := range r.OpenTableShards() {
		r.Roll(shard)
	}
}

// TurnOffAndOn gives the table a new stream.
func (r *Rig) TurnOffAndOn() {
	r.T.Helper()
	require.NoError(r.T, r.TurnStreamOff(Table))
	require.NoError(r.T, r.TurnStreamOn(Table))
}
