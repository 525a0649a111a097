package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

const (
	app, stream = "bank", "deposits"
	firstShard  = "shardId-000000000000"
	accounts    = 10
)

// stage runs projectors on the embedded servers, for main and the tests.
type stage struct {
	server  *testutil.Server
	db      *database
	options []kinlease.Option
	clients []*client

	deposits int64
	owed     map[string]int64 // the balances that the deposits add up to
}

func newStage(db *database, options ...kinlease.Option) (*stage, error) {
	s := &stage{server: testutil.NewServer(), db: db, options: options, owed: map[string]int64{}}
	return s, s.server.CreateStream(stream, 1)
}

func (s *stage) close() {
	for _, c := range s.clients {
		c.cancel()
		<-c.stopped
	}
	s.server.Close()
}

// deposit writes four records for each account: one by itself, and three in a KPL aggregate.
// No two amounts are the same, so that a repeated record cannot make up for a lost one.
func (s *stage) deposit() error {
	for n := range accounts {
		account := "account-" + strconv.Itoa(n)
		next := func() testutil.UserRecord {
			s.deposits++
			s.owed[account] += s.deposits
			return testutil.UserRecord{Key: account, Data: strconv.AppendInt(nil, s.deposits, 10)}
		}
		for _, data := range [][]byte{next().Data, testutil.Aggregate(next(), next(), next())} {
			if _, _, err := s.server.Put(stream, account, data); err != nil {
				return err
			}
		}
	}
	return nil
}

// settle waits until every balance is what is owed.
func (s *stage) settle(ctx context.Context) error {
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		balances, err := s.db.balances(ctx)
		if err != nil || maps.Equal(balances, s.owed) {
			return err
		} else if time.Since(began) > time.Minute {
			return fmt.Errorf("the balances are %v, and should be %v", balances, s.owed)
		}
	}
}

// client stands for one process. It is its own projector's sink, so that it can freeze or die before a write.
type client struct {
	store
	*projector
	network *testutil.Client
	cancel  context.CancelFunc
	stopped chan struct{}
	err     error // of the run, once it has stopped

	killed   atomic.Bool
	freezing atomic.Pointer[freeze]
}

func (s *stage) start(ctx context.Context, name string, options ...kinlease.Option) (*client, error) {
	c := &client{store: store{s.db.DB}, network: s.server.Client(name), stopped: make(chan struct{})}
	var err error
	c.projector, err = newProjector(app, stream, c, append(append([]kinlease.Option{
		kinlease.WithAWSConfig(c.network.Config()), kinlease.WithClientName(name), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
	}, s.options...), options...)...)
	if err != nil {
		return nil, err
	}
	ctx, c.cancel = context.WithCancel(ctx)
	s.clients = append(s.clients, c)
	go func() {
		defer close(c.stopped)
		c.err = c.run(ctx)
	}()
	return c, nil
}

func (c *client) stop() error {
	c.cancel()
	<-c.stopped
	return c.err
}

func (c *client) kill() {
	c.killed.Store(true)
	c.network.Crash(c.cancel)
}

// freeze stops a client between being given a batch and writing it.
type freeze struct {
	began   chan struct{}
	woken   context.Context
	written chan error
}

// freezeAtNextWrite returns a channel that is closed then. wake returns what became of the write.
// Until ctx ends, a client cannot stop without it.
func (c *client) freezeAtNextWrite(ctx context.Context) (began <-chan struct{}, wake func() error) {
	woken, cancel := context.WithCancel(ctx)
	f := &freeze{make(chan struct{}), woken, make(chan error, 1)}
	c.freezing.Store(f)
	return f.began, sync.OnceValue(func() error {
		cancel()
		return <-f.written
	})
}

func (c *client) advance(ctx context.Context, shard shardKey, from position, to kinlease.Checkpoint, deposits map[string]int64) (err error) {
	if f := c.freezing.Swap(nil); f != nil {
		reconnect := c.network.CutOff()
		close(f.began)
		<-f.woken.Done()
		reconnect()
		ctx = context.WithoutCancel(ctx) // a process that has just woken does not know yet that its lease is lost
		defer func() { f.written <- err }()
	}
	if c.killed.Load() {
		return errors.New("the process is dead")
	}
	return c.store.advance(ctx, shard, from, to, deposits)
}
