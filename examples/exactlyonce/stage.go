package main

import (
	"context"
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
	stream     = "deposits"
	firstShard = "shardId-000000000000"
	accounts   = 10
)

// stage runs projectors on the embedded servers.
type stage struct {
	server  *testutil.Server
	db      *database
	clients sync.WaitGroup
	// fail ends the show.
	fail func(error)

	deposits    int64
	owed        map[string]int64 // the balances that the deposits add up to
	deadLetters atomic.Int64
}

// start runs a client until ctx ends, or it is killed.
func (s *stage) start(ctx context.Context, name string) (kill func()) {
	network := s.server.Client(name)
	ctx, cancel := context.WithCancel(ctx)
	s.clients.Go(func() {
		err := project(ctx, s.db.DB, s.db.dialect,
			kinlease.WithAWSConfig(network.Config()),
			kinlease.WithLogger(slog.New(slog.DiscardHandler)),
			kinlease.WithFailureHandler(s.deadLetter),
			// Quick takeovers keep the show short.
			kinlease.WithClientRecordMaxAge(2*time.Second),
			kinlease.WithShardCheckFrequency(200*time.Millisecond),
		)
		if ctx.Err() == nil {
			s.fail(fmt.Errorf("client %s has stopped: %w", name, err))
		}
	})
	return func() { network.Crash(cancel) }
}

func (s *stage) deadLetter(context.Context, *kinlease.Record, error) error {
	s.deadLetters.Add(1)
	return nil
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
			_, _, err := s.server.Put(stream, account, data)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// settle waits until every balance is what is owed, and returns the balances.
func (s *stage) settle(ctx context.Context) (map[string]int64, error) {
	began := time.Now()
	for {
		balances, err := s.db.balances(ctx)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil || maps.Equal(balances, s.owed):
			return balances, err
		case time.Since(began) > time.Minute:
			return nil, fmt.Errorf("the balances are %v, and should be %v", balances, s.owed)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
