package delivery_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/outcome"
)

func TestKeysRunSideBySideAndEachInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{KeyConcurrency: 2, Handler: taking(time.Second)})
		s.offer("abac")
		assert.ElementsMatch(t, []int{1, 2}, s.handled())
		time.Sleep(time.Second)
		assert.ElementsMatch(t, []int{1, 2, 3, 4}, s.handled())
		time.Sleep(time.Second)
		assert.Equal(t, 4, s.checkpoint())
		assert.Zero(t, s.held())
	})
}

func TestRecordsWithoutAKeyRunSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{KeyConcurrency: 3, Handler: taking(time.Second)})
		s.offer("----")
		assert.ElementsMatch(t, []int{1, 2, 3}, s.handled())
	})
}

func TestASlowKeyHoldsBackTheCheckpointAndItsPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{KeyConcurrency: 2, Handler: on(2, taking(time.Second))})
		s.offer("ab")
		s.offer("cde")
		assert.Len(t, s.handled(), 5)
		assert.Equal(t, 1, s.checkpoint())
		assert.Equal(t, 2, s.held())
		time.Sleep(time.Second)
		assert.Equal(t, 5, s.checkpoint())
	})
}

func TestABusyKeysQueueIsShortEnoughForADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perCall = 100 * time.Millisecond
		s := start(t, config{KeyConcurrency: 2, Handler: taking(perCall)})
		s.offer(strings.Repeat("a", 200) + "b")
		time.Sleep(3 * time.Second)
		s.drain()
		end, took := s.wait()
		assert.Equal(t, outcome.HandedOver, end)
		assert.LessOrEqual(t, took, drainTimeout/4)
		handled := s.handled()
		assert.True(t, slices.IsSorted(handled))
		assert.Equal(t, len(handled), s.checkpoint())
	})
}

func TestADrainHandlesWhatIsQueuedBelowARecordThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, config{KeyConcurrency: 2, Handler: taking(time.Second)})
		s.offer("aabc")
		s.drain()
		s.wait()
		assert.ElementsMatch(t, []int{1, 2, 3}, s.handled())
		assert.Equal(t, 3, s.checkpoint())
	})
}

func TestAKeyGoesOnAfterAHandlerHasEndedItsGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		exit := func(context.Context, []*record) error {
			time.Sleep(time.Second)
			runtime.Goexit()
			return nil
		}
		s := start(t, config{KeyConcurrency: 2, Failures: skipAll, Handler: on(1, exit)})
		s.offerLast("aaa")
		end, _ := s.wait()
		assert.Equal(t, outcome.ShardEnded, end)
		assert.Equal(t, []int{1, 2, 3}, s.handled())
		assert.Equal(t, []health.Topic{health.Skip}, s.reports.all())
		assert.Equal(t, 3, s.checkpoint())
	})
}

// goroutine returns the first words of a stack trace, which name the calling goroutine.
func goroutine() string {
	trace := make([]byte, 40)
	name, _, _ := strings.Cut(string(trace[:runtime.Stack(trace, false)]), "[")
	return name
}

func TestWorkersAreKeptUntilTheShardFallsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var workers journal[string]
		s := start(t, config{KeyConcurrency: 2, Handler: func(context.Context, []*record) error {
			workers.add(goroutine())
			time.Sleep(time.Millisecond)
			return nil
		}})
		distinct := func() int { return len(slices.Compact(slices.Sorted(slices.Values(workers.all())))) }
		for range 3 {
			s.offer("abcdeeee")
			time.Sleep(time.Second)
			s.offer("")
		}
		assert.Equal(t, 2, distinct())

		time.Sleep(time.Minute)
		s.offer("")
		s.offer("a")
		assert.Equal(t, 3, distinct())
		time.Sleep(time.Second)
		assert.Equal(t, 25, s.checkpoint())
	})
}
