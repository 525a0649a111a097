package kpl

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

type fixture struct {
	Name      string   `json:"name"`
	Aggregate []byte   `json:"aggregate"`
	Records   []Record `json:"records"`
}

func awsFixtures(tb testing.TB) []fixture {
	tb.Helper()
	file, err := os.ReadFile("testdata/aggregates.json")
	require.NoError(tb, err)
	var fixtures []fixture
	require.NoError(tb, json.Unmarshal(file, &fixtures))
	require.NotEmpty(tb, fixtures)
	return fixtures
}

// Pieces of messages.
var (
	keyA     = appendBytes(nil, aggregateKey, []byte("a"))
	hashKey  = appendBytes(nil, aggregateHashKey, []byte("7"))
	firstKey = appendVarint(nil, recordKeyIndex, 0)
	payload  = appendBytes(nil, recordData, []byte("x"))
	sound    = inner(firstKey, payload)
)

func inner(parts ...[]byte) []byte {
	return appendBytes(nil, aggregateRecord, slices.Concat(parts...))
}

func aggregate(parts ...[]byte) []byte { return seal(slices.Concat(parts...)) }

func flipped(data []byte, i int) []byte {
	data = bytes.Clone(data)
	data[i] ^= 1
	return data
}

func lookalikes() map[string][]byte {
	good := aggregate(keyA, sound)
	return map[string][]byte{
		"empty":               nil,
		"magic alone":         []byte(magic),
		"empty message":       aggregate(),
		"wrong magic":         flipped(good, 3),
		"wrong checksum":      flipped(good, len(good)-1),
		"cut short":           good[:len(good)-1],
		"no records":          aggregate(keyA),
		"no key table":        aggregate(sound),
		"unparsable tail":     aggregate(keyA, sound, []byte{0x1a, 0x7f}),
		"field number zero":   aggregate(keyA, sound, []byte{0, 0}),
		"unparsable record":   aggregate(keyA, sound, inner(firstKey, payload, []byte{0x80})),
		"key index too high":  aggregate(keyA, sound, inner(appendVarint(nil, recordKeyIndex, 1), payload)),
		"huge key index":      aggregate(keyA, inner(appendVarint(nil, recordKeyIndex, math.MaxUint64), payload)),
		"no hash key table":   aggregate(keyA, inner(firstKey, appendVarint(nil, recordHashKeyIndex, 0), payload), sound),
		"hash index too high": aggregate(keyA, hashKey, inner(firstKey, appendVarint(nil, recordHashKeyIndex, 1), payload)),
		"no key index":        aggregate(keyA, sound, inner(payload)),
		"no data":             aggregate(keyA, sound, inner(firstKey)),
		"data of wrong type":  aggregate(keyA, inner(firstKey, appendVarint(nil, recordData, 1))),
		"tag without a key":   aggregate(keyA, inner(firstKey, payload, appendBytes(nil, recordTag, nil))),
	}
}

func unpack(data []byte) (records []Record, ok bool) {
	aggregate, ok := Open(data)
	if ok {
		for _, r := range aggregate.From(0) {
			records = append(records, r)
		}
	}
	return records, ok
}

func TestUnpackReadsAWSAggregates(t *testing.T) {
	for _, f := range awsFixtures(t) {
		t.Run(f.Name, func(t *testing.T) {
			got, ok := unpack(f.Aggregate)
			require.True(t, ok)
			assert.Equal(t, f.Records, got)
		})
	}
}

func TestPackWritesWhatAWSWrites(t *testing.T) {
	for _, f := range awsFixtures(t) {
		if f.Name != "explicit hash keys" { // Pack has no way to set them.
			assert.Equal(t, f.Aggregate, Pack(f.Records), f.Name)
		}
	}
}

func TestUnpackAcceptsAnyValidLayout(t *testing.T) {
	unknown := protowire.AppendFixed32(protowire.AppendTag(nil, 9, protowire.Fixed32Type), 1)
	tag := appendBytes(nil, recordTag, appendBytes(nil, tagKey, []byte("t")))
	for name, data := range map[string][]byte{
		"table last":     aggregate(sound, keyA),
		"data first":     aggregate(keyA, inner(payload, firstKey)),
		"unknown fields": aggregate(unknown, keyA, inner(firstKey, unknown, payload)),
		"tags":           aggregate(keyA, inner(firstKey, payload, tag, tag)),
		"last data wins": aggregate(keyA, inner(firstKey, appendBytes(nil, recordData, []byte("old")), payload)),
	} {
		got, ok := unpack(data)
		assert.True(t, ok, name)
		assert.Equal(t, []Record{{Key: "a", Data: []byte("x")}}, got, name)
	}
}

func TestUnpackRefusesLookalikes(t *testing.T) {
	for name, data := range lookalikes() {
		_, ok := Open(data)
		assert.False(t, ok, name)
	}
}

func TestAPayloadDoesNotHoldOnToItsAggregate(t *testing.T) {
	data := Pack([]Record{{Key: "k", Data: []byte("payload")}})
	got, ok := unpack(data)
	require.True(t, ok)
	assert.NotSame(t, &data[bytes.Index(data, []byte("payload"))], &got[0].Data[0])
}

func numbered(count, keys int) []Record {
	records := make([]Record, count)
	for i := range records {
		records[i] = Record{Key: "key-" + strconv.Itoa(i%keys), Data: make([]byte, 100)}
	}
	return records
}

// FuzzUnpack seals each input too, since no fuzzer would guess a checksum.
func FuzzUnpack(f *testing.F) {
	seeds := lookalikes()
	for _, fixture := range awsFixtures(f) {
		seeds[fixture.Name] = fixture.Aggregate
	}
	for _, data := range seeds {
		f.Add(data)
		if len(data) > 20 {
			f.Add(data[4 : len(data)-16])
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, data := range [][]byte{input, seal(input)} {
			records, ok := unpack(data)
			require.Equal(t, ok, len(records) > 0)
			require.LessOrEqual(t, len(records), len(data)/6, "a record takes six bytes or more")
			for _, r := range records {
				require.Equal(t, len(r.Data), cap(r.Data))
			}
			again, _ := unpack(Pack(records))
			require.Equal(t, records, again)
		}
	})
}

func BenchmarkUnpack(b *testing.B) {
	run := func(name string, data []byte) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				unpack(data)
			}
		})
	}
	run("plain", make([]byte, 1024))
	run("500x100B", Pack(numbered(500, 50)))
}
