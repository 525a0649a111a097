//go:build linux

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/release"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// BenchmarkCPUTableBacklog counts three whole processes that read one backlog at the same time. The SDK's
// loop encodes its own structs, which costs less than converting them to Lambda's form would.
func BenchmarkCPUTableBacklog(b *testing.B) {
	const shards, records, padding = 8, 200_000, 500
	worker := release.Tree("../../..").Build(b, "internal/suites/bench/tableworker")
	s, figures := serve(b, workload{Shards: 1}, 0, false), rounds{}
	require.NoError(b, s.CreateStreamedTable(rig.Table, shards))
	for i := range records {
		_, _, err := s.Streams.Append(rig.Table, rig.Change(fmt.Sprint("key-", i), i, padding))
		require.NoError(b, err)
	}
	streamARN, _ := s.Streams.Latest(rig.Table)
	cpuOf := func(way string) float64 {
		child := exec.CommandContext(b.Context(), worker, way, streamARN, fmt.Sprint(records))
		child.Env, child.Stderr = s.env, os.Stderr
		assert.NoError(b, child.Run())
		return float64(child.ProcessState.UserTime() + child.ProcessState.SystemTime())
	}
	for b.Loop() {
		var ours, bare, encoding float64
		var running sync.WaitGroup
		running.Go(func() { ours = cpuOf("kinlease") })
		running.Go(func() { bare = cpuOf("sdk") })
		running.Go(func() { encoding = cpuOf("sdk+json") })
		running.Wait()
		figures.add("cpu-ns/record", ours/records)
		figures.add("cpu/sdk", ours/bare)
		figures.add("cpu/sdk+json", ours/encoding)
	}
	figures.report(b)
}
