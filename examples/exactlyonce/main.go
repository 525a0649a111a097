// Exactlyonce applies each record to a database exactly once, although records
// are delivered at least once. Copy the pattern in sink.go.
//
// On the embedded servers, it shows the sink through a crash and a frozen owner.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

const stream = "deposits"

func main() {
	if err := run(log.New(os.Stdout, "", 0)); err != nil {
		log.Fatal(err)
	}
}

func run(out *log.Logger) error {
	s := &stage{server: testutil.NewServer(), sink: newSink()}
	defer s.server.Close()
	if err := s.server.CreateStream(stream, 1); err != nil {
		return err
	}
	s.ctx, s.fail = context.WithCancelCause(context.Background())
	defer s.running.Wait()
	defer s.fail(nil)
	report := func(event string) {
		t := s.sink.read()
		out.Printf("%-26s deposited %4d, balance %4d, repeats ignored %3d, fenced %d\n", event, s.deposited, t.balance, t.repeats, t.fenced)
	}

	kill := s.start("A", s.sink.apply)
	s.deposit(100)
	s.await(func(t totals) bool { return t.applied == 100 })
	report("A reads")

	s.cutOff("A")
	kill()
	frozen, woken := context.WithCancel(s.ctx)
	defer woken()
	inHand, holding := context.WithCancel(s.ctx)
	defer holding()
	s.start("B", func(ctx context.Context, r *kinlease.Record) error {
		if s.sink.read().repeats >= 100 { // freeze between being given a new record and applying it
			holding()
			<-frozen.Done()
		}
		return s.sink.apply(ctx, r)
	})
	s.await(func(t totals) bool { return t.repeats >= 100 })
	report("A crashes, B takes over")

	s.deposit(100)
	<-inHand.Done()
	reconnect := s.cutOff("B")
	s.start("C", s.sink.apply)
	s.await(func(t totals) bool { return t.applied == 200 })
	report("B freezes, C takes over")

	reconnect()
	woken()
	s.await(func(t totals) bool { return t.fenced > 0 })
	report("B wakes and writes")
	return context.Cause(s.ctx)
}

// stage runs the clients. After a failure its methods no longer wait.
type stage struct {
	ctx       context.Context
	fail      context.CancelCauseFunc
	server    *testutil.Server
	sink      *sink
	deposited int
	running   sync.WaitGroup
}

func (s *stage) start(name string, handler kinlease.Handler) (kill func()) {
	config := s.server.Config()
	config.Credentials = credentials.NewStaticCredentialsProvider(name, "unused", "") // so that cutOff can tell its calls
	ctx, kill := context.WithCancel(s.ctx)
	s.running.Go(func() {
		consumer, err := kinlease.New("bank", stream, kinlease.WithHooks(kinlease.Hooks{Acquired: s.sink.fence}),
			kinlease.WithAWSConfig(config), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
			// Quick takeovers keep the show short, and rare checkpoints give it plenty to repeat.
			kinlease.WithClientRecordMaxAge(2*time.Second), kinlease.WithShardCheckFrequency(200*time.Millisecond),
			kinlease.WithCommitFrequency(time.Hour))
		if err == nil {
			err = consumer.Run(ctx, handler)
		}
		if ctx.Err() == nil {
			s.fail(fmt.Errorf("client %s stopped: %w", name, err))
		}
	})
	return kill
}

func (s *stage) cutOff(name string) (reconnect func()) {
	return s.server.Inject(func(call testutil.Call) testutil.Fault {
		if call.Caller == name {
			return testutil.Silence()
		}
		return testutil.Fault{}
	})
}

// deposit writes records of 10 each.
func (s *stage) deposit(records int) {
	for range records {
		if _, _, err := s.server.Put(stream, "account", []byte("10")); err != nil {
			s.fail(err)
		}
		s.deposited += 10
	}
}

func (s *stage) await(done func(totals) bool) {
	for began := time.Now(); s.ctx.Err() == nil && !done(s.sink.read()); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > 30*time.Second {
			s.fail(fmt.Errorf("the sink is stuck at %+v", s.sink.read()))
		}
	}
}
