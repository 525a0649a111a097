//go:build unix

package soak

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSoak(t *testing.T) {
	// The scenarios mostly wait, and t.Parallel would run only one for each core.
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, shards int, steps func(*scenario)) {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := newScenario(t, shards)
				steps(s)
				s.finish()
			})
		})
	}
	run("alone", 1, func(s *scenario) { s.working(s.start("only")) })
	run("restart after SIGINT", 1, restart)
	run("standby after SIGINT", 1, func(s *scenario) { standby(s, syscall.SIGINT) })
	run("standby after SIGKILL", 1, func(s *scenario) { standby(s, syscall.SIGKILL) })
	run("deploy with SIGTERM", 5, func(s *scenario) { deploy(s, syscall.SIGTERM) })
	run("deploy with SIGKILL", 5, func(s *scenario) { deploy(s, syscall.SIGKILL) })
	run("freeze with SIGSTOP", 4, freeze)
}

// restart stops the only consumer, and starts it again after a gap.
func restart(s *scenario) {
	first := s.start("first")
	s.reach(1.0 / 3)
	s.end(syscall.SIGINT, first)
	s.gap()
	s.working(s.start("second"))
}

// standby has a second consumer wait, with nothing to do, until the first ends.
func standby(s *scenario, signal syscall.Signal) {
	first := s.start("first")
	s.working(first)
	second := s.start("second")
	s.until("the second consumer joins", func() bool { return second.state().Joined })
	s.reach(1.0 / 3)
	require.Equal(s.t, state{Joined: true}, second.state())
	require.Zero(s.t, second.handled, "records handled by the standby")
	s.end(signal, first)
	s.working(second)
}

// deploy ends two of five consumers, the leader among them, and replaces them later.
func deploy(s *scenario, signal syscall.Signal) {
	pods := []*process{s.start("pod-0")}
	s.working(pods...)
	for i := 1; i < 5; i++ {
		pods = append(pods, s.start(fmt.Sprint("pod-", i)))
	}
	s.working(pods...)
	s.reach(1.0 / 3)
	s.end(signal, pods[:2]...)
	s.working(pods[2:]...)
	s.reach(0.6)
	pods[0], pods[1] = s.start("new-pod-0"), s.start("new-pod-1")
	s.working(pods...)
}

// freeze stops a consumer, with a record of each shard in hand and more fetched,
// until another has taken its shards.
func freeze(s *scenario) {
	frozen := s.start("frozen")
	s.working(frozen)
	other := s.start("other")
	s.working(frozen, other)
	s.reach(1.0 / 3)

	held := frozen.state().Held
	s.signal(frozen, syscall.SIGUSR1)
	s.until("each shard has a record in hand", func() bool { return frozen.state().Stalled == held })
	s.signal(frozen, syscall.SIGSTOP)
	s.working(other)
	s.allowRepeats(frozen)
	s.bound += held
	before, lapsed := frozen.handled, map[lease]bool{}
	for _, e := range frozen.journal.entries() {
		lapsed[e.lease] = true
	}

	s.signal(frozen, syscall.SIGCONT)
	sinceWaking := func() (late map[lease]int, rejoined bool) {
		late = map[lease]int{}
		for _, e := range frozen.journal.entries()[before:] {
			if lapsed[e.lease] {
				late[e.lease]++
			} else {
				rejoined = true
			}
		}
		return late, rejoined
	}
	s.until("the woken consumer finishes its calls and reads under a new lease", func() bool {
		late, rejoined := sinceWaking()
		return rejoined && len(late) == held
	})
	s.working(frozen, other)
	late, _ := sinceWaking()
	for l, n := range late {
		assert.Equal(s.t, 1, n, "records handled on shard %d after its lease had lapsed", l.shard)
	}
}
