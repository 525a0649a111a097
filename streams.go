package kinlease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/progress"
	"github.com/kinlease/kinlease/internal/syncx"
)

// AddStream has this client read a further stream, given by name or ARN. It does nothing
// if the client reads it already. A stream that the application has read before resumes
// from its checkpoints; otherwise [Latest] means the fleet's first AddStream.
//
// The stream is checked as at the start, for as long as ctx lasts, and a failure does not
// stop Run. Before Run, AddStream does no I/O and leaves those checks to Run.
//
// It is refused with a stop position, with a fan-out consumer given by ARN, for another
// ARN of the same name, for another region, and beyond 500 streams.
func (c *Consumer) AddStream(ctx context.Context, stream string) error {
	ref, err := c.config.changeableStream(stream)
	if err == nil && c.config.consumerByARN() {
		err = errors.New("a fan-out consumer's ARN belongs to one stream; give WithEnhancedFanOut a name instead")
	}
	if err == nil {
		err = c.streams.add(ctx, ref)
	}
	if err != nil {
		return fmt.Errorf("kinlease: AddStream: %w", err)
	}
	return nil
}

// RemoveStream is [Consumer.Shutdown] for one stream: it returns once this client has
// released the stream's shards. The checkpoints stay, and so do other clients. It does
// nothing if the client does not read the stream. A Consumer without streams idles.
//
// If ctx ends first, RemoveStream returns its error and the shards drain at once. Given a
// handler's or a hook's context, it starts the removal and returns. It is refused with a stop position.
func (c *Consumer) RemoveStream(ctx context.Context, stream string) error {
	ref, err := c.config.changeableStream(stream)
	if err == nil {
		err = c.streams.remove(ctx, ref, !c.isInsideRun(ctx))
	}
	if err != nil {
		return fmt.Errorf("kinlease: RemoveStream: %w", err)
	}
	return nil
}

// maxStreams keeps the plan within a row, and the leader's descriptions within the account's quota.
const maxStreams = 500

var (
	errTooManyStreams = fmt.Errorf("a client reads at most %d streams: divide them among applications", maxStreams)
	errStopped        = errors.New("the Consumer has been stopped")
)

// streamSet is the streams that a Consumer is asked to read: a list until the start, and then the catalog.
type streamSet struct {
	started chan struct{} // closed when the start is over, however it went

	mu      sync.Mutex
	first   []firstStream
	taken   bool            // the start has begun with first
	running *runningStreams // nil unless the start has succeeded
}

// firstStream is one that the start checks. A name may come twice, first without its ARN.
type firstStream struct {
	ref     model.StreamRef
	addedAt time.Time // zero if it was given to New
}

func newStreamSet(refs []model.StreamRef) *streamSet {
	s := &streamSet{started: make(chan struct{})}
	for _, ref := range refs {
		s.first = append(s.first, firstStream{ref: ref})
	}
	return s
}

// take returns the streams to start with. Changes then wait until ready is called, with nil if the start has failed.
func (s *streamSet) take() (first []firstStream, ready func(*runningStreams)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = true
	var once sync.Once
	return slices.Clone(s.first), func(running *runningStreams) {
		once.Do(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.running = running
			close(s.started)
		})
	}
}

// region returns that of the streams, if an ARN names it.
func (s *streamSet) region() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.first {
		if stream.ref.Region != "" {
			return stream.ref.Region
		}
	}
	return ""
}

func (s *streamSet) names() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		for _, stream := range s.running.catalog.NamesOrARNs() {
			names = append(names, model.StreamName(stream))
		}
	} else {
		for _, stream := range s.first {
			names = append(names, stream.ref.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// change makes a change to the list, if the start has not begun. Otherwise it waits
// for the start, and returns what is running.
func (s *streamSet) change(ctx context.Context, toList func() error) (*runningStreams, error) {
	s.mu.Lock()
	if !s.taken {
		defer s.mu.Unlock()
		return nil, toList()
	}
	s.mu.Unlock()
	if err := syncx.Done(s.started).Wait(ctx); err != nil {
		return nil, fmt.Errorf("the Consumer is still starting: %w", err)
	} else if s.running == nil {
		return nil, errStopped
	}
	return s.running, nil
}

func (s *streamSet) add(ctx context.Context, ref model.StreamRef) error {
	running, err := s.change(ctx, func() error {
		present := false
		for _, other := range s.first {
			if err := errors.Join(checkRegion(ref, other.ref.Region), checkARN(ref, other.ref.ARN)); err != nil {
				return err
			}
			present = present || other.ref == ref || other.ref.Name == ref.Name && ref.ARN == ""
		}
		if !present && len(s.first) >= maxStreams {
			return errTooManyStreams
		} else if !present {
			s.first = append(s.first, firstStream{ref, time.Now()})
		}
		return nil
	})
	if running == nil {
		return err
	}
	return running.add(ctx, ref)
}

func (s *streamSet) remove(ctx context.Context, ref model.StreamRef, wait bool) error {
	running, err := s.change(ctx, func() error {
		for _, other := range s.first {
			if err := checkARN(ref, other.ref.ARN); err != nil {
				return err
			}
		}
		s.first = slices.DeleteFunc(s.first, func(other firstStream) bool { return other.ref.Name == ref.Name })
		return nil
	})
	if errors.Is(err, errStopped) {
		return nil
	} else if running == nil {
		return err
	}
	return running.remove(ctx, ref, wait)
}

// checkARN refuses a second stream of a name. The ARN of the first may be empty, if it is not known.
func checkARN(ref model.StreamRef, arn string) error {
	if ref.ARN != "" && model.StreamName(arn) == ref.Name && arn != ref.ARN {
		return fmt.Errorf("%q has the same name as %q, which this client reads; each stream's must differ", ref, arn)
	}
	return nil
}

func checkRegion(ref model.StreamRef, region string) error {
	if ref.Region != "" && region != "" && ref.Region != region {
		return fmt.Errorf("%q is not in %s; use a Consumer for each region", ref, region)
	}
	return nil
}

func checkOpenShards(entries []*catalog.Entry) error {
	shards := 0
	for _, entry := range entries {
		shards += entry.OpenShards()
	}
	if shards > dynamo.MaxShards {
		return fmt.Errorf("the streams have %d open shards and one application supports %d: "+
			"merge shards, or divide the streams among applications", shards, dynamo.MaxShards)
	}
	return nil
}

// runningStreams changes the streams of a client that has started.
type runningStreams struct {
	config  *config
	catalog *catalog.Catalog
	region  string
	life    *lifecycle
	monitor *health.Monitor
	watch   *progress.Watch
}

func (r *runningStreams) add(ctx context.Context, ref model.StreamRef) error {
	if err := checkRegion(ref, r.region); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life.leaving, cancel)()
	for asked := time.Now(); r.life.leaving.Err() == nil; {
		var err error
		if present := r.catalog.Find(ref.Name); present == nil {
			err = r.open(ctx, ref, asked)
		} else if err = checkARN(ref, present.Stream().ARN); err == nil && present.Leaving() {
			err = present.Removed().Wait(ctx)
		} else {
			return err
		}
		if err != nil && r.life.leaving.Err() == nil {
			return err
		}
	}
	return errStopped
}

// open checks a stream, and adds it unless another call has been quicker.
func (r *runningStreams) open(ctx context.Context, ref model.StreamRef, asked time.Time) error {
	if len(r.catalog.Entries()) >= maxStreams {
		return errTooManyStreams
	}
	entry := r.catalog.Open(ref, r.config.start.position, asked)
	var last error
	report := func(err error) {
		if last = err; err != nil {
			r.monitor.Report(health.Retrying, health.Subject{Stream: ref.Name}, err)
		}
	}
	for _, step := range []func(context.Context) error{r.config.firstCall(entry), entry.Prepare} {
		if err := retryUntilDone(ctx, report, step); err != nil && ctx.Err() != nil {
			return errors.Join(err, last)
		} else if err != nil {
			return err
		}
	}
	if err := checkOpenShards(append(slices.Clip(r.catalog.Entries()), entry)); err != nil {
		return err
	}
	r.catalog.Add(entry)
	return nil
}

func (r *runningStreams) remove(ctx context.Context, ref model.StreamRef, wait bool) error {
	entry := r.catalog.Find(ref.Name)
	if entry == nil {
		return nil
	} else if err := checkARN(ref, entry.Stream().ARN); err != nil {
		return err
	}
	r.catalog.Remove(entry, r.config.fleet.maxAge)
	if r.watch.Forget(ref.Name); !wait {
		return nil
	}
	defer entry.StopReading()
	return entry.Removed().Wait(ctx)
}
