package kinlease

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/kinlease/kinlease/internal/delivery"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Reader gives a Consumer's records to an application that asks for them. Each must be
// answered with [Record.Ack] or [Record.Fail].
//
// Shards take turns. Any number of goroutines may pull; order is the order of return. As
// a record is returned, the client checks that nobody else can own its shard, the ack
// timeout starts, and the record leaves the memory budget. A drain waits only for
// records that have been returned: watch [Draining] to answer them in time.
type Reader struct {
	consumer *Consumer
	life     *lifecycle
	queue    *delivery.Queue[*Record]

	ended syncx.Done
	err   error // of the run, once it has ended
}

// Start is [Consumer.Run] for an application that pulls its records. It returns once the
// client has joined its fleet, or with the error that Run would have returned.
//
// The end of ctx stops the Consumer only while Start is waiting. Handlers' and hooks'
// contexts have its values. The Reader must be closed.
func (c *Consumer) Start(ctx context.Context) (*Reader, error) {
	deliver := c.config.delivery
	switch {
	case deliver.Transactions != nil:
		return nil, errors.New("kinlease: Start and WithSink: there is no handler to commit the records; " +
			"use RunBatch, or WithSinkCheckpoints")
	case deliver.Retries.Count > 0:
		return nil, errors.New("kinlease: Start and WithRetries: there is no handler to call again; " +
			"retry before you call Fail, or use Run")
	case deliver.KeyConcurrency > 1:
		return nil, errors.New("kinlease: Start and WithKeyConcurrency: there is no handler to call; " +
			"divide the pulled records by key, or use Run")
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	life, err := c.begin(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	r := &Reader{consumer: c, life: life, queue: delivery.NewQueue[*Record]()}
	deliver.Queue = r.queue
	deliver.Manual = true
	deliver.Batch = c.config.batchLimits()
	deliver.DrainAborted = life.drainAborted
	r.ended = syncx.Go(func() { r.err = c.run(life, deliver) })
	select {
	case <-life.joined:
		return r, nil
	case <-r.ended:
		if r.err != nil && !errors.Is(r.err, ErrIncomplete) {
			return nil, r.err
		}
		return r, nil // after a Shutdown
	case <-ctx.Done():
		trouble := c.Status().Trouble
		err := r.Close(ctx)
		if err != nil {
			return nil, errors.Join(ctx.Err(), err)
		}
		if len(trouble) > 0 {
			return nil, fmt.Errorf("kinlease: %w before the client had joined: %w", ctx.Err(), trouble[0].Err)
		}
		return nil, ctx.Err()
	}
}

// Next waits for a record. It does not wait for a batch to fill. The end of ctx ends
// only this wait, and loses no record.
//
// It returns [io.EOF] as soon as delivery has ended, for whatever reason. Answers
// still count then, and [Reader.Close] tells the reason.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	records, err := r.queue.Pull(ctx, r.life.stopping, true)
	if err != nil {
		return nil, err
	}
	record := records[0]
	records[0] = nil // the rest of its batch must not keep it alive
	return record, nil
}

// NextBatch is [Reader.Next] for consecutive records of one shard, which [WithBatch]
// shapes. The slice is the caller's to keep.
func (r *Reader) NextBatch(ctx context.Context) ([]*Record, error) {
	return r.queue.Pull(ctx, r.life.stopping, false)
}

// All yields what [Reader.Next] returns, until delivery has ended. If ctx ends first,
// its error is the last thing yielded. Leaving the loop loses no record.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for {
			record, err := r.Next(ctx)
			if errors.Is(err, io.EOF) || !yield(record, err) || err != nil {
				return
			}
		}
	}
}

// Close stops delivery at once, waits for the answers to the records that were returned,
// stores the checkpoints and releases the shards. It returns what [Consumer.Run] would
// have, each time that it is called. For a deploy, call [Consumer.Shutdown] first, and
// go on pulling until [io.EOF].
//
// If ctx ends first, the drain times out then, and Close takes a few seconds more at most to store what
// is acknowledged. Given a hook's or a record's context, Close starts the stop and returns at once.
func (r *Reader) Close(ctx context.Context) error {
	r.life.stop()
	if r.consumer.isInsideRun(ctx) && !r.ended.Ended() {
		return nil
	}
	select {
	case <-r.ended:
	case <-ctx.Done():
		r.life.abortDrain()
		<-r.ended
	}
	return r.err
}
