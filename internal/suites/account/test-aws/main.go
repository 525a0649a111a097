// Test-aws runs the conformance and integration suites on a real account, and asks it
// what AWS does not document. Run it with `make test-aws`, in the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/internal/suites/account/questions"
)

// notice is the time to read the plan and stop, before anything is created.
const notice = 5 * time.Second

// request is the Makefile's variables.
type request struct{ account, watch, remove string }

func main() {
	var r request
	flag.StringVar(&r.account, "account", "", "the id of the account to use")
	flag.StringVar(&r.watch, "watch", "", "the longest that a question waits for something to happen")
	flag.StringVar(&r.remove, "remove", "", "only remove what the run with this id has left")
	flag.Parse()

	// No signal may cut the removal short: not a second Ctrl-C, nor the end of a `| tee`.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE)
	err := r.do(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "test-aws:", err)
		os.Exit(1)
	}
}

func (r request) do(ctx context.Context) error {
	if r.remove != "" {
		return r.removeOnly(ctx)
	}
	watch := questions.DefaultWatch
	if r.watch != "" {
		var err error
		if watch, err = time.ParseDuration(r.watch); err != nil || watch < time.Second || watch > time.Hour {
			return fmt.Errorf("WATCH is %q: give a duration from 1s to 1h, such as 30s", r.watch)
		}
	}
	cfg, err := account.Open(ctx, r.account)
	if err != nil {
		return err
	}
	run := account.NewRun()
	printPlan(r.account, cfg, run, watch)
	if err := run.CheckRemoval(ctx, cfg); err != nil {
		return err
	}
	suites, err := buildSuites(ctx)
	if err != nil {
		return err
	}
	defer suites.discard()
	fmt.Printf("Starting in %s. Ctrl-C stops the run at any time, and what it made is still removed.\n", notice)
	if retry.Sleep(ctx, notice) != nil {
		return errors.New("interrupted before anything was created")
	}

	// The suites have a process of their own, so that neither their panic nor their timeout can prevent the removal.
	suitesEnded := make(chan error, 1)
	go func() { suitesEnded <- suites.run(ctx, r.account, run) }()
	answers := questions.Ask(ctx, cfg, run, watch)
	suitesErr := <-suitesEnded
	err = errors.Join(suitesErr, printAnswers(cfg, answers))
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	} else if suitesErr == nil {
		fmt.Println("\nThe conformance and integration suites passed.")
	}
	return errors.Join(err, r.removeAll(cfg, run))
}

func (r request) removeOnly(ctx context.Context) error {
	run, err := account.ParseRun(r.remove)
	if err != nil {
		return err
	}
	cfg, err := account.Open(ctx, r.account)
	if err != nil {
		return err
	}
	return r.removeAll(cfg, run)
}

func (r request) removeAll(cfg aws.Config, run account.Run) error {
	fmt.Printf("\nRemoving %s-* from %s. This takes at most %s, and Ctrl-C does not stop it.\n", run.ID, cfg.Region, account.RemovalLimit)
	if err := run.Remove(cfg); err != nil {
		return fmt.Errorf("%w\nThese may go on costing money. To try again: %s", err, removeCommand(r.account, cfg, run))
	}
	fmt.Println("Nothing of this run is left.")
	return nil
}
