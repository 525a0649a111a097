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
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// membership is a client's life under one id: one row of the clients table,
// whose heartbeat covers all its leases. Nobody takes those before the row has
// been silent for the max age, and the client stops using them by then.
type membership struct {
	*run
	id string

	// alive ends at a lapse, and is the parent of every handler's context.
	// working ends at a lapse or a stop.
	alive, working context.Context
	endAlive       context.CancelCauseFunc
	endWorking     context.CancelFunc
	lapsed         atomic.Pointer[error]

	// By run.now.
	trustedUntil atomic.Int64
	coordinated  atomic.Int64 // when the coordination loop last got through

	leading atomic.Bool
	beatNow bell

	mu       sync.Mutex
	state    model.ClientState
	nextNote time.Time
}

// join registers under a new id. It returns nil if the run ends first.
func (r *run) join() *membership {
	for pace := retryPace(); ; {
		m, err := r.register()
		if err == nil {
			r.health.joining.succeeded()
			now := time.Now()
			r.health.joined.CompareAndSwap(nil, &now)
			return m
		}
		if r.leaving.Err() == nil {
			r.observe(&r.health.joining, Shard{}, err)
		}
		if retry.Sleep(r.leaving, pace.Next()) != nil {
			return nil
		}
	}
}

func (r *run) register() (*membership, error) {
	// A client that could write but not read would be given shards and never learn of them.
	if _, err := r.store.Leader(r.leaving); err != nil {
		return nil, err
	}
	row := model.Client{
		ID: strings.ToLower(rand.Text()[:16]), Name: r.name, MaxAge: r.maxAge, CheckEvery: r.checkEvery,
		MaxShards: r.maxShards, BalanceByLoad: r.balanceByLoad, StopAt: r.stopAt,
	}
	for _, ref := range r.streams {
		row.Streams = append(row.Streams, ref.String())
	}
	m := &membership{run: r, id: row.ID, beatNow: newBell()}
	sent := r.now()
	ctx, cancel := context.WithTimeout(r.leaving, r.maxAge/2)
	defer cancel()
	if err := r.store.Register(ctx, row); err != nil {
		_ = m.deleteRow() // the write may have landed; if this fails too, the row is evicted
		return nil, err
	}
	m.trustedUntil.Store(int64(sent + r.maxAge))
	m.coordinated.Store(int64(r.now()))
	m.alive, m.endAlive = context.WithCancelCause(r.base)
	m.working, m.endWorking = context.WithCancel(r.stopping)
	return m, nil
}

// serve works until a stop or a lapse, and returns with every shard released.
func (m *membership) serve() {
	m.log.DebugContext(m.base, "kinlease: joined", "id", m.id)
	m.consumer.setMember(m)
	beating, stopBeating := context.WithCancel(m.alive)
	heart := spawn(func() { m.heartbeat(beating) })

	newCoordinator(m).coordinate()

	m.consumer.setMember(nil)
	stopBeating()
	<-heart
	m.endWorking()
	m.endAlive(ErrLeaseLost)
	for pace, began := retryPace(), time.Now(); ; {
		err := m.deleteRow()
		if err == nil {
			return
		}
		m.observe(&m.health.joining, Shard{}, err)
		// The row will be evicted in time, so it is not worth a long wait.
		if awscall.KindOf(err) == awscall.Denied || m.leaving.Err() != nil && time.Since(began) >= m.callTimeout() {
			return
		}
		time.Sleep(pace.Next())
	}
}

func (m *membership) deleteRow() error {
	ctx, cancel := context.WithTimeout(m.base, m.callTimeout())
	defer cancel()
	return m.store.Leave(ctx, m.id)
}

// trusted reports whether nobody else can own this client's shards yet. It reads
// the clock because, in a process that was frozen, no timer has had its turn.
func (m *membership) trusted(now time.Duration) bool {
	if now >= time.Duration(m.trustedUntil.Load()) {
		m.lapse(fmt.Errorf("no heartbeat got through for %s", m.maxAge))
	}
	return m.lapsed.Load() == nil
}

// lapse ends the membership for good.
func (m *membership) lapse(why error) {
	m.lapsed.CompareAndSwap(nil, &why)
	m.endWorking() // first, so that what fails for the cancellation is handed back
	m.endAlive(ErrLeaseLost)
}

// heartbeat beats four times in a max age, and at once when there is news. It
// runs none of the application's code and waits for no call: a beat that is slow
// is joined by another, since it may as well be lost as late.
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
	var due, lastSent time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-m.beatNow:
			// News from many shards at once shares a beat. No beat sent so far has it.
			due, lastSent = min(due, lastSent+m.watchEvery()/4), m.now()+1
		case o := <-outcomes:
			switch {
			case errors.Is(o.err, model.ErrEvicted):
				m.lapse(o.err)
			case o.err == nil && m.trusted(m.now()):
				m.trustedUntil.Store(max(m.trustedUntil.Load(), int64(o.sent+m.maxAge)))
				if o.sent >= lastSent {
					due = o.sent + m.maxAge/4
				}
			}
		}
		now := m.now()
		if stuck := now - time.Duration(m.coordinated.Load()); stuck > m.stuckAfter() {
			m.lapse(fmt.Errorf("the clients table could not be followed for %s; is a hook blocking?", stuck.Round(time.Second)))
		}
		if !m.trusted(now) {
			return
		}
		if now >= due {
			due, lastSent = now+m.maxAge/12, now
			beats.Go(func() {
				err := m.store.Heartbeat(ctx, m.id, m.currentState(), m.maxAge/2)
				select {
				case outcomes <- outcome{now, err}:
				case <-ctx.Done():
				}
				if ctx.Err() == nil {
					m.observe(&m.health.heartbeats, Shard{}, err)
				}
			})
		}
		timer.Reset(min(due, time.Duration(m.trustedUntil.Load())) - now)
	}
}

// stuckAfter leaves room for a pass whose every call has to time out.
func (m *membership) stuckAfter() time.Duration { return m.maxAge + 2*m.checkEvery + 8*m.callTimeout() }

func (m *membership) currentState() model.ClientState {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state
	state.Leaving = m.leaving.Err() != nil
	return state
}

// publish changes what the heartbeat says, and sends it at once if change reports news.
func (m *membership) publish(change func(*model.ClientState) (news bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change(&m.state) {
		m.beatNow.ring()
	}
}

// leasesChanged tells the leader to read the leases, which it never polls.
func (m *membership) leasesChanged() {
	m.publish(func(state *model.ClientState) bool { state.Changes++; return true })
}

// noteSpacing keeps the cost of idle shards' notes to a few writes a minute for
// each client, however many shards it holds.
const noteSpacing = 15 * time.Second

// reserveNote returns when an idle shard may write its note.
func (m *membership) reserveNote() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.nextNote = m.nextNote.Add(noteSpacing); time.Until(m.nextNote) < 0 {
		m.nextNote = time.Now()
	}
	return m.nextNote
}
