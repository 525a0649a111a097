package faults

import (
	"bytes"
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

var (
	reset       = fake.Fault{Break: fake.Reset}
	silence     = fake.Fault{Break: fake.Silence}
	serverError = fake.Fault{Error: fake.Error{Status: 500, Code: "InternalFailure", Message: "injected"}}

	// outages are the two ways for a service to be out of reach.
	outages = map[string]fake.Fault{"resets": reset, "silence": silence}
)

func refusal(code string) fake.Fault {
	return fake.Fault{Error: fake.Error{Code: code, Message: "injected"}}
}

type match = func(fake.Call) bool

func anyCall(fake.Call) bool { return true }

func to(service fake.Service) match { return func(c fake.Call) bool { return c.Service == service } }

func between(client string, service fake.Service) match {
	return func(c fake.Call) bool { return c.Caller == client && c.Service == service }
}

func calling(purposes ...string) match {
	return func(c fake.Call) bool { return slices.Contains(purposes, purpose(c)) }
}

// reading matches what brings records, by either transport.
var reading = calling("GetRecords", "SubscribeToShard", fake.SubscriptionEvent)

func isWrite(c fake.Call) bool {
	return c.Operation == "PutItem" || c.Operation == "UpdateItem" || c.Operation == "DeleteItem"
}

func mentions(c fake.Call, text string) bool { return bytes.Contains(c.Body, []byte(text)) }

// purpose names a write by what it is for, and any other call by its operation.
func purpose(c fake.Call) string {
	has := func(text string) bool { return mentions(c, text) }
	switch {
	case !isWrite(c):
		return c.Operation
	case c.Operation == "DeleteItem":
		return "delete"
	case c.Table == leasesTable && has("#released_epoch"):
		return "release"
	case c.Table == leasesTable && has("#kind"):
		return "claim"
	case c.Table == leasesTable:
		return "checkpoint"
	case has("#beat"):
		return "heartbeat"
	case has("fleet#client#"):
		return "register"
	case has("#holder"):
		return "elect"
	case has("fleet#leader"):
		return "announce"
	case has("stream#"):
		return "stream"
	}
	return "plan"
}

// calls collects the results of the calls that match, from now on.
func (s *scene) calls(matches match) func() []fake.Result {
	return s.Calls(func(r fake.Result) bool { return matches(r.Call) })
}

// breakOnce spoils the next call that matches.
func (s *scene) breakOnce(fault fake.Fault, matches match) (struck func() bool) {
	var done atomic.Bool
	s.Break(fault, func(c fake.Call) bool { return matches(c) && !done.Swap(true) })
	return done.Load
}

// breakFirstOfEach spoils each client's next matching call of every purpose, and reports which purposes it has struck.
func (s *scene) breakFirstOfEach(fault fake.Fault, matches match) (struck func() []string) {
	var mu sync.Mutex
	seen, purposes := map[[2]string]bool{}, map[string]bool{}
	s.Break(fault, func(c fake.Call) bool {
		if !matches(c) {
			return false
		}
		key := [2]string{c.Caller, purpose(c)}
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

// breakEvery spoils one in n of each client's matching calls of every purpose,
// from a random first. Independent draws would now and then make a run of
// failures that no figure can hold through.
func (s *scene) breakEvery(n int, fault fake.Fault, matches match) {
	var mu sync.Mutex
	counts := map[[3]string]int{}
	s.Break(fault, func(c fake.Call) bool {
		if !matches(c) {
			return false
		}
		key := [3]string{c.Caller, purpose(c), c.Shard}
		mu.Lock()
		defer mu.Unlock()
		if counts[key] == 0 {
			counts[key] = rand.N(n)
		}
		counts[key]++
		return counts[key]%n == 0
	})
}

// freezer imitates a paused process: its calls and its handler stand still, then go on as if nothing had happened.
type freezer struct{ until atomic.Pointer[time.Time] }

func (f *freezer) left() time.Duration {
	if until := f.until.Load(); until != nil {
		return max(time.Until(*until), 0)
	}
	return 0
}

func (f *freezer) handle(context.Context, *kinlease.Record) error {
	time.Sleep(20 * time.Millisecond) // so that the freeze finds records fetched and waiting
	time.Sleep(f.left())
	return nil
}

func (f *freezer) freeze(s *scene, client string, d time.Duration) {
	until := time.Now().Add(d)
	f.until.Store(&until)
	s.Inject(func(c fake.Call) fake.Fault {
		if left := f.left(); c.Caller == client && left > 0 {
			return fake.Fault{Delay: left, Frozen: true}
		}
		return fake.Fault{}
	})
}
