package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/kinlease/kinlease"
)

// window is the total of the records that arrived in the minute from its start.
type window struct {
	start time.Time
	total int64
}

// store is shared by the whole fleet. Each method is one transaction.
type store interface {
	// add counts a record in the minute of its arrival, unless the record has been counted before.
	add(ctx context.Context, r *kinlease.Record, amount int64) error
	// closeBefore closes the windows that end by a time, and returns those that were still open.
	closeBefore(ctx context.Context, end time.Time) ([]window, error)
}

// count adds up the stream's records, until ctx ends or the Consumer is shut down.
// A record is in the store before it is acknowledged, and so before the watermark passes it.
func count(ctx context.Context, consumer *kinlease.Consumer, totals store) error {
	return consumer.Run(ctx, func(ctx context.Context, r *kinlease.Record) error {
		amount, err := strconv.ParseInt(string(r.Data), 10, 32)
		if err != nil {
			return fmt.Errorf("the data must be a decimal integer of 32 bits: %w", err)
		}
		return totals.add(ctx, r, amount)
	})
}

// closeWindows closes each window that the watermark has passed, until ctx ends. Every client
// runs it, and the first to get there calls closed. A crash may lose that call, but not the total.
func closeWindows(ctx context.Context, consumer *kinlease.Consumer, stream string, totals store,
	closed func(window),
) error {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		windows, err := totals.closeBefore(ctx, consumer.Watermark(stream).Truncate(time.Minute))
		if err != nil {
			return err
		}
		for _, w := range windows {
			closed(w)
		}
	}
}
