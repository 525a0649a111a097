package rig

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
)

// Faults that many tests use.
var (
	Reset       = fake.Fault{Break: fake.Reset}
	Silence     = fake.Fault{Break: fake.Silence}
	ServerError = fake.Fault{Error: fake.Error{Status: 500, Code: "InternalFailure", Message: "injected"}}
	Denied      = Refusal("AccessDeniedException")
)

// Outages are the two ways for a service to be out of reach.
var Outages = map[string]fake.Fault{"resets": Reset, "silence": Silence}

// Refusal is a reply of status 400 with the given error code.
func Refusal(code string) fake.Fault {
	return fake.Fault{Error: fake.Error{Code: code, Message: "injected"}}
}

// Break applies a fault to the calls that match, until the returned function is called.
func (r *Rig) Break(fault fake.Fault, match Match) (heal func()) {
	return r.Inject(func(c fake.Call) fake.Fault {
		if match(c) {
			return fault
		}
		return fake.Fault{}
	})
}

// BreakOnce applies a fault to the next call that matches.
func (r *Rig) BreakOnce(fault fake.Fault, match Match) (applied func() bool) {
	var done atomic.Bool
	r.Break(fault, func(c fake.Call) bool { return match(c) && !done.Swap(true) })
	return done.Load
}

// BreakFirstOfEach applies a fault to each client's next matching call of every
// Purpose. The returned function lists the purposes that it has been applied to.
func (r *Rig) BreakFirstOfEach(fault fake.Fault, match Match) (applied func() []string) {
	var mu sync.Mutex
	seen, purposes := map[[2]string]bool{}, map[string]bool{}
	r.Break(fault, func(c fake.Call) bool {
		if !match(c) {
			return false
		}
		key := [2]string{c.Caller, Purpose(c)}
		mu.Lock()
		defer mu.Unlock()
		first := !seen[key]
		seen[key], purposes[key[1]] = true, true
		return first
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Collect(maps.Keys(purposes))
	}
}

// BreakEvery applies a fault to every nth of each client's matching calls of every
// Purpose, from a random first. Independent draws would sometimes fail so many
// calls in a row that no bound on time could hold.
func (r *Rig) BreakEvery(n int, fault fake.Fault, match Match) {
	var mu sync.Mutex
	counts := map[[3]string]int{}
	r.Break(fault, func(c fake.Call) bool {
		if !match(c) {
			return false
		}
		key := [3]string{c.Caller, Purpose(c), c.Shard}
		mu.Lock()
		defer mu.Unlock()
		if counts[key] == 0 {
			counts[key] = rand.N(n)
		}
		counts[key]++
		return counts[key]%n == 0
	})
}

// Freezer imitates a paused process: its calls and its handler wait, and then
// continue. The client's timers still fire meanwhile.
type Freezer struct{ until atomic.Pointer[time.Time] }

// Handle is the handler of a client that may be frozen.
func (f *Freezer) Handle(context.Context, *kinlease.Record) error {
	time.Sleep(20 * time.Millisecond) // so that fetched records are waiting when the freeze begins
	time.Sleep(f.remaining())
	return nil
}

// Freeze holds up Handle and the client's calls for d from now.
func (f *Freezer) Freeze(r *Rig, client string, d time.Duration) {
	until := time.Now().Add(d)
	f.until.Store(&until)
	r.Inject(func(c fake.Call) fake.Fault {
		if remaining := f.remaining(); c.Caller == client && remaining > 0 {
			return fake.Fault{Delay: remaining, Frozen: true}
		}
		return fake.Fault{}
	})
}

// WasFrozen reports whether Freeze has been called.
func (f *Freezer) WasFrozen() bool { return f.until.Load() != nil }

func (f *Freezer) remaining() time.Duration {
	if until := f.until.Load(); until != nil {
		return max(time.Until(*until), 0)
	}
	return 0
}
