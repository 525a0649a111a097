// Exactlyonce applies each record to a SQL database exactly once, although records
// are delivered at least once. Copy projector.go, restores.go and store.go.
//
// On the embedded servers, it shows the balances through a kill, a freeze, a split and a
// restore. It uses a temporary SQLite file, or with -postgres a temporary schema.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/kinlease/kinlease"
)

func main() {
	postgresURL := flag.String("postgres", "", "`URL` of a PostgreSQL database (default: embedded SQLite)")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("usage: exactlyonce [-postgres URL]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *postgresURL, log.New(os.Stdout, "", 0))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, postgresURL string, out *log.Logger) (err error) {
	db, err := openDatabase(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	// Quick takeovers keep the show short.
	s, err := newStage(db, kinlease.WithClientRecordMaxAge(2*time.Second), kinlease.WithShardCheckFrequency(200*time.Millisecond))
	if err != nil {
		return err
	}
	defer s.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var owner *client
	var wake, restore func() error
	start := func(name string) (err error) {
		owner, err = s.start(ctx, name)
		return err
	}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"A reads", func() error { return errors.Join(s.deposit(), start("A")) }},
		{"A is killed, B takes over", func() error {
			owner.kill()
			return errors.Join(s.deposit(), start("B"))
		}},
		{"B freezes, C takes over", func() error {
			var frozen <-chan struct{}
			frozen, wake = owner.freezeAtNextWrite(ctx)
			if err := s.deposit(); err != nil {
				return err
			}
			select {
			case <-frozen:
				return start("C")
			case <-ctx.Done():
				return ctx.Err()
			}
		}},
		{"B wakes and is refused", func() error {
			if err := wake(); !errors.Is(err, errFenced) {
				return errors.Join(errors.New("its write was not refused"), err)
			}
			return nil
		}},
		{"the shard splits", func() error {
			_, err := s.server.Split(stream, firstShard)
			return errors.Join(err, s.deposit())
		}},
		{"a backup, then more", func() (err error) {
			restore, err = db.backUp(ctx)
			return errors.Join(err, s.deposit())
		}},
		{"a restore, then more", func() error { return errors.Join(restore(), s.deposit()) }},
	} {
		if err = step.do(); err == nil {
			err = s.settle(ctx)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		balances, err := db.balances(ctx)
		if err != nil {
			return err
		}
		out.Printf("%-26s deposited %5d, balances %5d", step.name, sum(s.owed), sum(balances))
	}
	return nil
}

func sum(balances map[string]int64) (total int64) {
	for _, balance := range balances {
		total += balance
	}
	return total
}
