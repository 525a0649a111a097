package kinlease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/liveness"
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
	Fleet(ctx context.Context) (model.Leader, []model.Client, error)
	Leader(ctx context.Context) (model.Leader, error)
}

// membership is a client's life under one id: one row of the clients table,
// whose heartbeat covers all its leases. Nobody takes those before the row has
// been silent for the max age, and the client stops using them by then.
type membership struct {
	id      string
	config  fleetConfig
	store   clientStore
	life    *lifecycle
	monitor *health.Monitor
	summary func() model.ClientProgress
	// fleetSize is what the leader row said as the client joined.
	fleetSize int

	// alive ends at a lapse, and is the parent of every handler's context.
	// working ends at a lapse or a stop.
	alive, working context.Context
	endAlive       context.CancelCauseFunc
	endWorking     context.CancelFunc
	lapsed         atomic.Pointer[error]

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
}

// join registers a row under a new id. It returns nil if the run ends first.
func join(row model.Client, config fleetConfig, store clientStore, life *lifecycle, monitor *health.Monitor,
	summary func() model.ClientProgress,
) *membership {
	for backoff := retry.UntilAnswered(); ; {
		row.ID = strings.ToLower(rand.Text()[:16])
		m := &membership{id: row.ID, config: config, store: store, life: life, monitor: monitor, summary: summary, beatNow: syncx.NewSignal()}
		m.state = row.ClientState
		err := m.register(row)
		if err == nil || life.leaving.Err() == nil {
			monitor.Observe(health.Joining, health.Subject{}, err)
		}
		if err == nil {
			return m
		}
		if retry.Sleep(life.leaving, backoff.Next()) != nil {
			return nil
		}
	}
}

func (m *membership) register(row model.Client) error {
	// A client that could write but not read would be given shards and never learn of them.
	leader, err := m.store.Leader(m.life.leaving)
	if err != nil {
		return err
	}
	m.began, m.fleetSize = time.Now(), leader.FleetSize
	ctx, cancel := context.WithTimeout(m.life.leaving, m.config.maxAge/2)
	defer cancel()
	if err := m.store.Register(ctx, row); err != nil {
		_ = m.deleteRow() // the write may have landed; if this fails too, the row is evicted
		return err
	}
	m.trustedUntil.Store(int64(m.config.maxAge))
	m.noteProgress()
	m.alive, m.endAlive = context.WithCancelCause(m.life.values)
	m.working, m.endWorking = context.WithCancel(m.life.stopping)
	return nil
}

// whileBeating heartbeats until work returns, and then ends the membership.
func (m *membership) whileBeating(work func()) {
	beating, stopBeating := context.WithCancel(m.alive)
	stopped := syncx.Go(func() { m.heartbeat(beating) })
	defer context.AfterFunc(m.life.leaving, m.beatNow.Notify)()
	work()
	stopBeating()
	<-stopped
	m.endWorking()
	m.endAlive(ErrLeaseLost)
	for backoff, began := retry.UntilAnswered(), time.Now(); ; time.Sleep(backoff.Next()) {
		err := m.deleteRow()
		if err == nil {
			return
		}
		m.monitor.Observe(health.Joining, health.Subject{}, err)
		// The row will be evicted in time, so it is not worth a long wait.
		if awscall.KindOf(err) == awscall.Denied || m.life.leaving.Err() != nil && time.Since(began) >= m.config.callTimeout() {
			return
		}
	}
}

func (m *membership) deleteRow() error {
	ctx, cancel := context.WithTimeout(m.life.values, m.config.callTimeout())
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
	m.endWorking() // first, so that records which fail for the cancellation go to the next owner
	m.endAlive(ErrLeaseLost)
}

// lapseCause is nil until the membership has lapsed.
func (m *membership) lapseCause() error {
	if why := m.lapsed.Load(); why != nil {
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
			due, lastSent = min(due, lastSent+m.config.watchEvery()/4), m.age()+1
		case o := <-outcomes:
			switch {
			case errors.Is(o.err, model.ErrEvicted):
				m.lapse(o.err)
			case o.err == nil && m.trusted():
				m.trustedUntil.Store(max(m.trustedUntil.Load(), int64(o.sent+maxAge)))
				if o.sent >= lastSent {
					due = o.sent + maxAge/4
				}
			}
		}
		now := m.age()
		if stuck := now - time.Duration(m.coordinated.Load()); stuck > m.config.stuckAfter() {
			m.lapse(fmt.Errorf("the clients table could not be followed for %s; is a hook blocking?", stuck.Round(time.Second)))
		}
		if !m.trusted() {
			return
		}
		if now >= due {
			due, lastSent = now+maxAge/12, now
			beats.Go(func() {
				err := m.store.Heartbeat(ctx, m.id, m.beatState(), maxAge/2)
				select {
				case outcomes <- outcome{now, err}:
				case <-ctx.Done():
				}
				if ctx.Err() == nil {
					m.monitor.Observe(health.Heartbeats, health.Subject{}, err)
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
	state, consumed := m.state, m.consumed
	state.Watermarks = m.watermarks
	m.mu.Unlock()
	state.Leaving = m.life.leaving.Err() != nil
	state.Progress = m.summary() // after the state, so that it covers every shard of the plan that has been seen
	if consumed != nil {
		state.Consumed = consumed()
	}
	return state
}

// publish changes what the heartbeat says. An urgent change is sent at once.
func (m *membership) publish(state model.ClientState, consumed func() map[string]model.Watermark, urgent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state, m.consumed = state, consumed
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
		if _, kept := marks[name]; !kept {
			m.beatNow.Notify()
		}
	}
	m.watermarks = marks
}

// fleetWatcher reads other clients' rows, and evicts those that have been silent for too long.
type fleetWatcher struct {
	self     string
	store    clientStore
	log      *slog.Logger
	observer liveness.Observer
	// watchAll is set when the leader is late, so that if others died with it
	// their silence is being timed already.
	watchAll bool
	// rank is random, from 0 to 1. In a large fleet only the lowest few stand in for a late leader.
	rank       float64
	fleetSize  int
	checkEvery time.Duration
}

// fleetView is the result of one reading.
type fleetView struct {
	leader model.Leader
	// clients are all the live ones for the leader. For a follower they may be only the leader.
	clients      []model.Client
	silence      map[string]time.Duration
	nextEviction time.Time // zero if nobody is silent
	// deference is how long this client leaves an eviction or an election to others.
	deference time.Duration
}

func newFleetWatcher(member *membership, config fleetConfig, store clientStore, log *slog.Logger) *fleetWatcher {
	observer := liveness.Observer{MaxGap: config.checkEvery + max(config.checkEvery, config.maxAge/4)}
	return &fleetWatcher{
		self: member.id, store: store, log: log, observer: observer, watchAll: true,
		rank: mathrand.Float64(), fleetSize: member.fleetSize, checkEvery: config.checkEvery,
	}
}

// standIns is about how many followers of a large fleet watch everyone while the leader is late.
const standIns = 6

// deference is 0 for the few that stand in. If all did, their reads and writes would throttle the heartbeats.
func (w *fleetWatcher) deference(leading bool) time.Duration {
	if leading || w.rank*float64(w.fleetSize) < standIns {
		return 0
	}
	return time.Duration((2 + 2*w.rank) * float64(w.checkEvery))
}

// watch reads every client's row if this one leads, and otherwise as few as it can.
func (w *fleetWatcher) watch(ctx context.Context, leading bool) (fleetView, error) {
	sent, all := time.Now(), leading || w.watchAll && w.deference(leading) == 0
	leader, clients, err := w.read(ctx, all)
	if err != nil {
		w.observer.Failed()
		return fleetView{}, err
	}
	w.observer.Read(sent, time.Now())
	w.watchAll, w.fleetSize = false, leader.FleetSize
	view := fleetView{leader: leader, silence: map[string]time.Duration{}, deference: w.deference(leading)}
	for _, client := range clients {
		silence := w.observer.Silence(client.ID, client.Beat)
		view.silence[client.ID] = silence
		w.watchAll = w.watchAll || client.ID == leader.Holder && silence >= client.MaxAge/3
		left := client.MaxAge + client.CheckEvery + view.deference - silence
		switch due := time.Now().Add(left); {
		case client.ID == w.self:
		case left <= 0:
			if gone, err := w.store.Evict(ctx, client); err != nil {
				return fleetView{}, err
			} else if gone {
				w.log.WarnContext(ctx, "kinlease: evicted a silent client", "evicted", client.Name, "id", client.ID)
				continue
			}
		case silence > 0 && (view.nextEviction.IsZero() || due.Before(view.nextEviction)):
			view.nextEviction = due
		}
		view.clients = append(view.clients, client)
	}
	if all {
		w.observer.Keep(func(id string) bool { _, present := view.silence[id]; return present })
	} else if leader.Holder == w.self { // an election whose reply was lost
		return w.watch(ctx, true)
	}
	return view, nil
}

// read costs two rows unless all are asked for, however large the fleet.
func (w *fleetWatcher) read(ctx context.Context, all bool) (model.Leader, []model.Client, error) {
	if all {
		return w.store.Fleet(ctx)
	}
	leader, err := w.store.Leader(ctx)
	if err != nil || leader.Holder == "" {
		return leader, nil, err
	}
	client, present, err := w.store.Client(ctx, leader.Holder)
	if !present {
		return leader, nil, err
	}
	return leader, []model.Client{client}, nil
}

// lookUp reads some clients' rows. Those that are absent are zero.
func (w *fleetWatcher) lookUp(ctx context.Context, ids []string) (found map[string]model.Client, err error) {
	found = map[string]model.Client{}
	if len(ids) > 2 {
		_, clients, err := w.store.Fleet(ctx)
		for _, client := range clients {
			found[client.ID] = client
		}
		return found, err
	}
	for _, id := range ids {
		if found[id], _, err = w.store.Client(ctx, id); err != nil {
			return nil, err
		}
	}
	return found, nil
}
