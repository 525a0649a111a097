//go:build unix

package soak

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kinlease/kinlease"
)

const (
	stream = "orders"
	// The max age is long enough that a busy machine does not look like a crash.
	maxAge      = 6 * time.Second
	checkEvery  = 500 * time.Millisecond
	commitEvery = 500 * time.Millisecond
)

// journalVariable makes the test binary a consumer, and names the file that it writes.
const journalVariable = "SOAK_JOURNAL"

func TestMain(m *testing.M) {
	if path := os.Getenv(journalVariable); path == "" {
		m.Run()
	} else if err := consume(path); err != nil {
		log.Fatal(err)
	}
}

// state is what a consumer prints, as a line of JSON, whenever it changes.
type state struct {
	Joined bool
	// Held counts shards, and Stalled the handler calls that wait for SIGCONT.
	Held, Stalled int
}

// consume runs until Ctrl-C cancels it or SIGTERM shuts it down. SIGUSR1 stalls
// its handler until SIGCONT, so that a freeze can catch it with records in hand.
func consume(path string) error {
	journal, err := openJournal(path)
	if err != nil {
		return err
	}
	consumer, err := kinlease.New("soak", stream, kinlease.WithImmediateRescan(),
		kinlease.WithClientRecordMaxAge(maxAge), kinlease.WithShardCheckFrequency(checkEvery), kinlease.WithCommitFrequency(commitEvery))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	var stall sync.RWMutex
	var stalled atomic.Int32
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1)
	go func() {
		for received := range signals {
			switch received {
			case syscall.SIGINT:
				cancel()
			case syscall.SIGTERM:
				_ = consumer.Shutdown(ctx) // Run has the result
			case syscall.SIGUSR1:
				signal.Notify(signals, syscall.SIGCONT)
				stall.Lock()
			case syscall.SIGCONT:
				signal.Reset(syscall.SIGCONT)
				stall.Unlock()
			}
		}
	}()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the test has ended")
	}()
	go announce(func() state {
		status := consumer.Status()
		return state{Joined: status.Joined, Held: len(status.Shards), Stalled: int(stalled.Load())}
	})

	started := time.Now()
	return consumer.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
		if !stall.TryRLock() {
			stalled.Add(1)
			stall.RLock()
			stalled.Add(-1)
		}
		stall.RUnlock()
		shard, err := strconv.Atoi(strings.TrimPrefix(r.ShardID, "shardId-"))
		if err != nil {
			return err
		}
		journal.add(entry{binary.BigEndian.Uint32(r.Data), lease{uint16(shard), uint16(r.LeaseEpoch)}, time.Since(started)})
		return nil
	})
}

func announce(current func() state) {
	var last state
	for range time.Tick(tick) {
		if now := current(); now != last {
			last = now
			_ = json.NewEncoder(os.Stdout).Encode(now) // only a test that has ended stops reading
		}
	}
}
