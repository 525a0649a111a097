package kinlease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/syncx"
)

// clientStore is the clients' rows.
type clientStore interface {
	Register(ctx context.Context, c model.Client) error
	Heartbeat(ctx context.Context, id string, state model.ClientState, timeout time.Duration) error
	Leave(ctx context.Context, id string) error
	Evict(ctx context.Context, c model.Client) (gone bool, err error)
	Client(ctx context.Context, id string) (c model.Client, present bool, err error)
	Fleet(ctx context.Context) (model.Fleet, error)
	Leader(ctx context.Context) (model.Leader, error)
}

// membership is a client's life under one id: one row of the clients table,
// whose heartbeat covers all its leases. Nobody takes those before the row has
// been silent for the max age, and the client stops using them by then.
type membership struct {
	id        string
	config    fleetConfig
	store     clientStore
	life      *lifecycle
	problems  *health.Problems
	condition func() (progress model.ClientProgress, paused bool)
	// fleetSize is what the leader row said as the client joined.
	fleetSize int

	// memberCtx ends at a lapse, and readCtx at a lapse or a stop. See lifecycle.
	memberCtx, readCtx context.Context
	endMembership      context.CancelCauseFunc
	stopReading        context.CancelFunc
	lapsed             atomic.Pointer[error]

	began        time.Time
	trustedUntil atomic.Int64 // after began
	coordinated  atomic.Int64 // after began: when the coordinator last made progress
	leading      atomic.Bool
	beatNow      syncx.Signal

	mu    sync.Mutex
	state model.ClientState
	// consumed gives state.Consumed, for the plan that state has seen.
	consumed   func() map[string]model.Watermark
	watermarks map[string]model.Watermark
	cannotList []string
}

// join registers a row under a new id. It returns nil if the run ends first.
func join(row model.Client, config fleetConfig, store clientStore, life *lifecycle, problems *health.Problems,
	condition func() (model.ClientProgress, bool),
) *membership {
	backoff := retry.UntilAnswered()
	for life.leaving.Err() == nil {
		row.ID = strings.ToLower(rand.Text()[:16])
		m := &membership{
			id: row.ID, config: config, store: store, life: life, problems: problems, condition: condition,
			beatNow: syncx.NewSignal(), state: row.ClientState,
		}
		err := m.register(row)
		if err == nil || life.leaving.Err() == nil {
			problems.Observe(health.Subject{}, health.Joining, err)
		}
		if err == nil {
			return m
		}
		_ = retry.Sleep(life.leaving, backoff.Next())
	}
	return nil
}

func (m *membership) register(row model.Client) error {
	// A client that could write but not read would be given shards and never learn of them.
	leader, err := m.store.Leader(m.life.leaving)
	if err != nil {
		return err
	}
	m.began = time.Now()
	m.fleetSize = leader.FleetSize
	ctx, cancel := context.WithTimeout(m.life.leaving, m.config.beatTimeout())
	defer cancel()
	err = m.store.Register(ctx, row)
	if err != nil {
		_ = m.deleteRow() // the write may have landed; if this fails too, the row is evicted
		return err
	}
	m.trustedUntil.Store(int64(m.config.maxAge))
	m.noteProgress()
	m.memberCtx, m.endMembership = context.WithCancelCause(m.life.lastCalls)
	m.readCtx, m.stopReading = context.WithCancel(m.life.stopping)
	return nil
}

// whileBeating heartbeats until work returns, and then ends the membership.
func (m *membership) whileBeating(work func()) {
	beating, stopBeating := context.WithCancel(m.memberCtx)
	stopped := syncx.Go(func() { m.heartbeat(beating) })
	defer context.AfterFunc(m.life.leaving, m.beatNow.Notify)()
	work()
	stopBeating()
	<-stopped
	m.stopReading()
	m.endMembership(ErrLeaseLost)
	m.leave()
}

// leave deletes the row. The row would be evicted in time, so a stop does not wait long for that.
func (m *membership) leave() {
	backoff := retry.UntilAnswered()
	began := time.Now()
	for {
		err := m.deleteRow()
		if err == nil {
			return
		}
		m.problems.Observe(health.Subject{}, health.Joining, err)
		waitedEnough := m.life.leaving.Err() != nil && time.Since(began) >= m.config.callTimeout()
		if waitedEnough || m.life.lastCalls.Err() != nil || awscall.KindOf(err) == awscall.Denied {
			return
		}
		time.Sleep(backoff.Next())
	}
}

func (m *membership) deleteRow() error {
	timeout := m.config.callTimeout()
	if m.life.lastCalls.Err() != nil { // Close is overdue, but deleting the row frees the leases that were not released
		timeout = min(timeout, time.Second)
	}
	ctx, cancel := context.WithTimeout(m.life.values, timeout)
	defer cancel()
	return m.store.Leave(ctx, m.id)
}

// age is a monotonic reading, cheap enough to take for each record.
func (m *membership) age() time.Duration { return time.Since(m.began) }

// trusted reports whether nobody else can own this client's shards yet. It reads
// the clock because, in a process that was frozen, no timer has fired yet.
func (m *membership) trusted() bool {
	if m.age() >= time.Duration(m.trustedUntil.Load()) {
		m.lapse(fmt.Errorf("no heartbeat got through for %s", m.config.maxAge))
	}
	return m.lapsed.Load() == nil
}

// lapse ends the membership for good.
func (m *membership) lapse(why error) {
	m.lapsed.CompareAndSwap(nil, &why)
	m.stopReading() // first, so that records which fail for the cancellation go to the next owner
	m.endMembership(ErrLeaseLost)
}

// lapseCause is nil until the membership has lapsed.
func (m *membership) lapseCause() error {
	why := m.lapsed.Load()
	if why != nil {
		return *why
	}
	return nil
}

// couldRejoin reports whether the membership has lapsed, and the clients table answers.
func (m *membership) couldRejoin() bool {
	if m.lapseCause() == nil {
		return false
	}
	_, err := m.store.Leader(m.life.stopping)
	return err == nil
}

// noteProgress says that the coordinator is not stuck, however slow DynamoDB may be.
func (m *membership) noteProgress() { m.coordinated.Store(int64(m.age())) }

// heartbeat beats four times in a max age, and at once when the state changes. It
// runs none of the application's code and waits for no call: if a beat is slow it
// sends another, since the first may be lost.
func (m *membership) heartbeat(ctx context.Context) {
	type outcome struct {
		sent time.Duration
		err  error
	}
	outcomes := make(chan outcome)
	var beats sync.WaitGroup
	defer beats.Wait()
	timer := time.NewTimer(0)
	defer timer.Stop()
	maxAge := m.config.maxAge
	var due, lastSent time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-m.beatNow:
			// Changes that come together share a beat. No beat sent so far has this one.
			due = min(due, lastSent+m.config.shortestGap())
			lastSent = m.age() + 1
		case o := <-outcomes:
			switch {
			case errors.Is(o.err, model.ErrEvicted):
				m.lapse(o.err)
			case o.err == nil && m.trusted():
				m.trustedUntil.Store(max(m.trustedUntil.Load(), int64(o.sent+maxAge)))
				if o.sent >= lastSent {
					due = o.sent + m.config.beatEvery()
				}
			}
		}
		now := m.age()
		stuck := now - time.Duration(m.coordinated.Load())
		if stuck > m.config.stuckAfter() {
			m.lapse(fmt.Errorf("the clients table could not be followed for %s", stuck.Round(time.Second)))
		}
		if !m.trusted() {
			return
		}
		if now >= due {
			due = now + m.config.beatAgainAfter()
			lastSent = now
			beats.Go(func() {
				err := m.store.Heartbeat(ctx, m.id, m.beatState(), m.config.beatTimeout())
				select {
				case outcomes <- outcome{now, err}:
				case <-ctx.Done():
				}
				if ctx.Err() == nil {
					m.problems.Observe(health.Subject{}, health.Heartbeats, err)
				}
			})
		}
		timer.Reset(min(due, time.Duration(m.trustedUntil.Load())) - now)
	}
}

func (m *membership) currentState() model.ClientState {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state
	state.Leaving = m.life.leaving.Err() != nil
	return state
}

// beatState adds what is worked out afresh for each heartbeat.
func (m *membership) beatState() model.ClientState {
	m.mu.Lock()
	state := m.state
	state.Watermarks = m.watermarks
	state.CannotList = m.cannotList
	consumed := m.consumed
	m.mu.Unlock()
	state.Leaving = m.life.leaving.Err() != nil
	state.Progress, state.Paused = m.condition()
	if consumed != nil {
		state.Consumed = consumed()
	}
	return state
}

// publish changes what the heartbeat says. An urgent change is sent at once.
func (m *membership) publish(state model.ClientState, consumed func() map[string]model.Watermark, urgent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	m.consumed = consumed
	if urgent {
		m.beatNow.Notify()
	}
}

// publishWatermarks is for the leader, whose row every follower reads. The watermark of
// a stream that nobody reads any more is withdrawn at once, since the stream may now be reset.
func (m *membership) publishWatermarks(marks map[string]model.Watermark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.watermarks {
		_, kept := marks[name]
		if !kept {
			m.beatNow.Notify()
		}
	}
	m.watermarks = marks
}

// publishCannotList names the streams that this client would fail to list as leader.
func (m *membership) publishCannotList(streams []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cannotList = streams
}
