package main

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

// tally numbers the records that it produces, and counts how often each is handled.
type tally struct {
	mu    sync.Mutex
	times []int // by record number
}

type totals struct{ produced, lost, repeated int }

// produce writes 500 records a second until ctx ends.
func (t *tally) produce(ctx context.Context, server *testutil.Server) error {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		for range 10 {
			t.mu.Lock()
			number := strconv.Itoa(len(t.times))
			t.times = append(t.times, 0)
			t.mu.Unlock()
			if _, _, err := server.Put(stream, number, []byte(number)); err != nil {
				return err
			}
		}
	}
	return nil
}

// handle is every client's handler.
func (t *tally) handle(_ context.Context, r *kinlease.Record) error {
	number, err := strconv.Atoi(string(r.Data))
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.times[number]++
	return nil
}

// count takes a record that has not been handled yet for lost.
func (t *tally) count() totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	sum := totals{produced: len(t.times)}
	for _, times := range t.times {
		if times == 0 {
			sum.lost++
		} else {
			sum.repeated += times - 1
		}
	}
	return sum
}
