package rig

import (
	"cmp"
	"hash/crc32"
	"maps"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
)

// Scenario is Run in parallel with other tests. It also checks that no stored
// checkpoint or epoch goes back, and that no client delivers from a shard after
// a later owner has.
func Scenario(t *testing.T, shards int, test func(*testing.T, *Rig), tweaks ...func(*fake.Options)) {
	t.Helper()
	t.Parallel()
	Run(t, shards, func(t *testing.T, r *Rig) {
		r.DB.OnWrite(func(_ string, before, after dynamo.Item) {
			if after != nil {
				assert.GreaterOrEqual(t, compareSequences(after.String("sequence"), before.String("sequence")), 0, "a checkpoint went back")
				assert.GreaterOrEqual(t, after.Int("epoch"), before.Int("epoch"), "an epoch went back")
			}
		})
		test(t, r)
		epochs := map[string]int64{}
		for _, d := range r.Deliveries() {
			shard := d.app + d.StreamID + d.ShardID
			require.GreaterOrEqual(t, d.LeaseEpoch, epochs[shard], "%s delivered from %s after its new owner", d.Client, d.ShardID)
			epochs[shard] = d.LeaseEpoch
		}
	}, tweaks...)
}

// compareSequences orders decimal numbers without leading zeros, after the empty string.
func compareSequences(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// Transports are the options for the two ways to read a shard.
var Transports = map[string][]kinlease.Option{"polling": nil, "fan-out": {FanOut}}

// ScenarioPerTransport runs a Scenario for each of Transports, which it puts in the Rig's Options.
func ScenarioPerTransport(t *testing.T, shards int, test func(*testing.T, *Rig), tweaks ...func(*fake.Options)) {
	t.Helper()
	Each(t, Transports, func(t *testing.T, transport []kinlease.Option) {
		Scenario(t, shards, func(t *testing.T, r *Rig) {
			r.Options = slices.Clone(transport)
			test(t, r)
		}, tweaks...)
	})
}

// Each runs a subtest for every variant, in parallel with other tests. Under the race detector,
// which makes the suite seven times as slow, it takes one, by the test's name, so that tests differ in which.
func Each[V any](t *testing.T, variants map[string]V, test func(*testing.T, V)) {
	t.Helper()
	t.Parallel()
	names := slices.Sorted(maps.Keys(variants))
	if RaceDetector() {
		names = []string{names[int(crc32.ChecksumIEEE([]byte(t.Name()))>>8)%len(names)]}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, variants[name]) })
	}
}

// RaceDetector reports whether the race detector is on, which makes each call cost five times as much.
func RaceDetector() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// SkipUnderRaceDetector skips a test that would be too slow with it.
func SkipUnderRaceDetector(t *testing.T) {
	t.Helper()
	if RaceDetector() {
		t.Skip("too large for the race detector: run it without -race")
	}
}
