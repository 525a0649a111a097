package kinlease

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
	"github.com/kinlease/kinlease/internal/source"
)

// stream is what a client knows of one stream: chiefly which stream of that
// name it is, since one that is recreated keeps its name, ARN and shard ids.
type stream struct {
	source.Source
	model.StreamRef
	run        *run
	start      Position
	reading    dependency
	describing chan struct{} // held by the one goroutine that describes
	refused    time.Time     // guarded by describing
	refusal    error

	mu         sync.Mutex
	known      model.Stream
	described  time.Time // when the description behind known was asked for
	openShards int
}

func newStream(r *run, ref model.StreamRef) *stream {
	config := r.polling
	if r.fanOut != nil {
		config.FanOut = *r.fanOut
	}
	return &stream{Source: kinesis.New(r.clients.Kinesis, ref, config), StreamRef: ref, run: r, describing: make(chan struct{}, 1)}
}

// prepare makes the start position durable, and checks fan-out's permissions.
func (s *stream) prepare(ctx context.Context) error {
	s.start = s.run.settings.start
	if err := s.describe(ctx, time.Time{}); err != nil {
		if awscall.KindOf(err) != awscall.Throttled {
			return err
		}
		// A fleet that starts together exceeds the account's quota. One answer serves it all.
		stored, present, readErr := s.run.store.Stream(ctx, s.Name)
		if readErr != nil || !present || s.ARN != "" && s.ARN != stored.ARN {
			return err
		}
		s.adopt(stored)
	}
	return s.Prepare(ctx, s.identity().ARN)
}

func (s *stream) identity() model.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// adopt takes another client's word for the stream's identity, and reports
// whether that is current as far as this client knows.
func (s *stream) adopt(theirs model.Stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The leader describes the stream often, so a follower takes its word for the retention.
	if theirs.Created.After(s.known.Created) || theirs.Created.Equal(s.known.Created) && time.Since(s.described) > 2*describeEvery {
		s.known = theirs
	}
	return theirs.Created.Equal(s.known.Created)
}

// describe brings identity up to date, unless that has been done since the given moment.
func (s *stream) describe(ctx context.Context, since time.Time) error {
	select {
	case s.describing <- struct{}{}:
		defer func() { <-s.describing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	fresh := !s.described.IsZero() && !s.described.Before(since)
	s.mu.Unlock()
	if fresh {
		return nil
	}

	// One refusal serves every shard that asks, or they would use up the account's quota.
	if time.Since(s.refused) < time.Second {
		return s.refusal
	}
	asked := time.Now()
	d, err := s.Describe(ctx)
	if err != nil {
		if awscall.KindOf(err) != awscall.Transient {
			s.refused, s.refusal = asked, err
		}
		return err
	}
	stored, recreated, err := s.run.store.EnsureStream(ctx, model.Stream{
		Name: s.Name, ARN: d.ARN, Created: d.Created, Retention: d.Retention, Start: s.startTime(),
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.known, s.described, s.openShards = stored, asked, d.OpenShards
	s.mu.Unlock()
	if recreated {
		s.run.report("the stream was recreated", Shard{Stream: s.Name, StreamID: stored.ID()}, fmt.Errorf(
			"%w: stream %q was deleted and recreated; the new one is read from its oldest record", ErrPossibleGap, s.Name))
	}
	return nil
}

// startTime turns the start position into a time of Kinesis's, erring early.
func (s *stream) startTime() time.Time {
	called, atMost := s.Clock().At(s.run.began)
	switch t := s.start.time; {
	case s.start.kind == oldest:
		return time.Time{}
	// A time that the host has reached and Kinesis has not was meant as "now".
	case s.start.kind == latest || t.After(atMost) && !t.After(s.run.began):
		return called
	default:
		return t
	}
}

// stopTime turns the stop position into a time of Kinesis's, erring late.
func (s *stream) stopTime(ctx context.Context) time.Time {
	switch stop := s.run.settings.stop; stop.kind {
	case oldest:
		return time.Time{}
	case atTime:
		return stop.time.Add(time.Millisecond - 1).Truncate(time.Millisecond)
	}
	// Dates come in whole seconds: watch one tick over, to know the time more closely.
	const step = 40 * time.Millisecond
	for deadline := time.Now().Add(1200 * time.Millisecond); ; {
		earliest, latest := s.Clock().At(s.run.began)
		if latest.Sub(earliest) <= 2*step || time.Now().After(deadline) || retry.Sleep(ctx, step) != nil {
			return latest.Truncate(time.Millisecond).Add(time.Millisecond)
		}
		_ = s.Ping(ctx) // a failure only leaves the answer less close
	}
}
