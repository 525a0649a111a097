//go:build linux

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// The benchmark's process is the server, and starts itself again as the consumer.
const workloadVariable = "KINLEASE_BENCH_WORKLOAD"

type workload struct {
	URL                   string
	Bare                  bool
	Shards, Records, Size int // Records for each shard
	Handler, Limit        time.Duration
}

type usage struct {
	Records, Shards int // delivered, and delivering
	CPU             time.Duration
	Allocations     uint64
	PeakKiB         int
}

func TestMain(m *testing.M) {
	spec := os.Getenv(workloadVariable)
	if spec == "" {
		os.Exit(m.Run())
	}
	runtime.MemProfileRate = 0 // as in a program that is not a test, where the linker does this
	if err := work(spec); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// work consumes until every record is handled or the limit passes, and prints what that used.
func work(spec string) error {
	var w workload
	if err := json.Unmarshal([]byte(spec), &w); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), w.Limit)
	defer cancel()
	type counter struct {
		atomic.Int64
		_ [56]byte // a cache line each
	}
	counts, finished := map[string]*counter{}, atomic.Int64{}
	for i := range w.Shards {
		counts[kinesis.ShardID(i)] = &counter{}
	}
	handle := func(shard string, _ []byte) {
		time.Sleep(w.Handler)
		if counts[shard].Add(1) == int64(w.Records) && finished.Add(1) == int64(w.Shards) {
			cancel()
		}
	}

	cfg := fake.LoopbackConfig(w.URL, "bench")
	cfg.HTTPClient = nil // each side builds its own, as it would for AWS
	if w.Bare {
		bareLoop(ctx, cfg, w.Shards, handle)
	} else {
		c, err := kinlease.New(fmt.Sprint("app-", os.Getpid()), rig.Stream, kinlease.WithAWSConfig(cfg),
			kinlease.WithImmediateRescan(), kinlease.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			return err
		}
		if err := c.Run(ctx, func(_ context.Context, r *kinlease.Record) error { handle(r.ShardID, r.Data); return nil }); err != nil {
			return err
		}
	}

	var u usage
	for _, count := range counts {
		u.Records, u.Shards = u.Records+int(count.Load()), u.Shards+int(min(1, count.Load()))
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return err
	}
	u.Allocations, u.CPU = memory.Mallocs, time.Duration(self.Utime.Nano()+self.Stime.Nano())
	// Rusage's peak would include the parent's, from before the exec.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return err
	}
	if u.PeakKiB, err = strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(u)
}

// serve starts a server with the workload's backlog, an hour old.
func serve(b *testing.B, w workload) workload {
	server := fake.New(fake.Options{Kinesis: kinesis.Options{NoQuotas: true}})
	b.Cleanup(server.Close)
	server.SetClockOffset(-time.Hour)
	require.NoError(b, server.Kinesis.CreateStream(rig.Stream, w.Shards))
	require.NoError(b, fill(server.Kinesis, w.Shards, w.Records, w.Size))
	server.SetClockOffset(0)
	var err error
	w.URL, err = server.Listen()
	require.NoError(b, err)
	return w
}

func (w workload) measure(b *testing.B, bare bool) (u usage) {
	w.Bare = bare
	spec, err := json.Marshal(w)
	require.NoError(b, err)
	child := exec.CommandContext(b.Context(), os.Args[0])
	child.Env = append(os.Environ(), workloadVariable+"="+string(spec), "AWS_EC2_METADATA_DISABLED=true")
	child.Stderr = os.Stderr
	out, err := child.Output()
	require.NoError(b, err)
	require.NoError(b, json.Unmarshal(out, &u))
	return u
}

// BenchmarkCPU counts the whole process, from its start: leases, checkpoints and
// garbage collection too. It reports the median of the rounds that -benchtime asks for.
func BenchmarkCPU(b *testing.B) {
	w := serve(b, workload{Shards: 32, Records: 100_000, Size: 1024, Limit: 5 * time.Minute})
	metrics := map[string][]float64{}
	for b.Loop() {
		bare, ours := w.measure(b, true), w.measure(b, false)
		require.Equal(b, w.Shards*w.Records, bare.Records)
		require.Equal(b, w.Shards*w.Records, ours.Records)
		records := float64(ours.Records)
		for unit, value := range map[string]float64{
			"cpu-ns/record": float64(ours.CPU) / records, "baseline-cpu-ns/record": float64(bare.CPU) / records,
			"allocs/record": float64(ours.Allocations) / records, "baseline-allocs/record": float64(bare.Allocations) / records,
			"cpu/baseline": float64(ours.CPU) / float64(bare.CPU), "peak-MiB": float64(ours.PeakKiB) / 1024,
		} {
			metrics[unit] = append(metrics[unit], value)
		}
	}
	for unit, values := range metrics {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkMemory gives each shard 20 MiB of backlog and a 50 ms handler.
func BenchmarkMemory(b *testing.B) {
	for _, shards := range []int{64, 640} {
		for _, kib := range []int{1, 50, 1000} {
			b.Run(fmt.Sprintf("%d-shards/%d-KiB", shards, kib), func(b *testing.B) {
				w := serve(b, workload{
					Shards: shards, Records: 20 << 10 / kib, Size: kib << 10, Handler: 50 * time.Millisecond, Limit: 15 * time.Second,
				})
				for b.Loop() {
					ours := w.measure(b, false)
					require.Equal(b, shards, ours.Shards, "shards delivering")
					b.ReportMetric(float64(ours.PeakKiB)/1024, "peak-MiB")
					if shards == 64 && kib == 1 { // its peak hardly depends on the size, and 640 shards would need 20 GiB
						bare := w.measure(b, true)
						b.ReportMetric(float64(bare.PeakKiB)/1024, "baseline-peak-MiB")
						b.ReportMetric(float64(ours.PeakKiB)/float64(bare.PeakKiB), "peak/baseline")
					}
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
