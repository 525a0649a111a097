package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

// MaxStreams keeps the plan within a row, and the leader's descriptions within the account's quota.
const MaxStreams = 500

// Why a stream is not added.
var (
	ErrTooManyStreams = fmt.Errorf("a client reads at most %d streams: divide them among applications", MaxStreams)
	ErrStopped        = errors.New("the Consumer has been stopped")
)

// Set is the streams that a Consumer is asked to read: a list until the start, and then the catalog.
// It is safe for concurrent use.
type Set struct {
	started chan struct{} // closed when the start is over, however it went

	mu      sync.Mutex
	first   []First
	taken   bool    // the start has begun with first
	running Running // nil unless the start has succeeded
}

// Running takes over a Set's work once the client has started.
type Running interface {
	Add(ctx context.Context, ref model.StreamRef) error
	Remove(ctx context.Context, ref model.StreamRef, wait bool) error
	NamesOrARNs() []string
}

// First is a stream that the start checks. A name may come twice, first without its ARN.
type First struct {
	Ref     model.StreamRef
	AddedAt time.Time // zero if it was given to New
}

// NewSet takes the streams given to New.
func NewSet(refs []model.StreamRef) *Set {
	s := &Set{started: make(chan struct{})}
	for _, ref := range refs {
		s.first = append(s.first, First{Ref: ref})
	}
	return s
}

// Take returns the streams to start with. Changes then wait until ready is called, with nil if the start has failed.
func (s *Set) Take() (first []First, ready func(Running)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = true
	var once sync.Once
	return slices.Clone(s.first), func(running Running) {
		once.Do(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.running = running
			close(s.started)
		})
	}
}

// Region returns that of the streams, if an ARN names it.
func (s *Set) Region() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.first {
		if stream.Ref.Region != "" {
			return stream.Ref.Region
		}
	}
	return ""
}

// Names returns them sorted.
func (s *Set) Names() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		for _, stream := range s.running.NamesOrARNs() {
			names = append(names, model.StreamName(stream))
		}
	} else {
		for _, stream := range s.first {
			names = append(names, stream.Ref.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// change makes a change to the list, if the start has not begun. Otherwise it waits
// for the start, and returns what is running.
func (s *Set) change(ctx context.Context, toList func() error) (Running, error) {
	s.mu.Lock()
	if !s.taken {
		defer s.mu.Unlock()
		return nil, toList()
	}
	s.mu.Unlock()
	if err := syncx.Done(s.started).Wait(ctx); err != nil {
		return nil, fmt.Errorf("the Consumer is still starting: %w", err)
	} else if s.running == nil {
		return nil, ErrStopped
	}
	return s.running, nil
}

// Add does nothing for a stream that is present.
func (s *Set) Add(ctx context.Context, ref model.StreamRef) error {
	running, err := s.change(ctx, func() error {
		present := false
		names := map[string]bool{ref.Name: true} // the list may have a name twice
		for _, other := range s.first {
			err := errors.Join(CheckRegion(ref, other.Ref.Region), CheckARN(ref, other.Ref.ARN))
			if err != nil {
				return err
			}
			present = present || other.Ref == ref || other.Ref.Name == ref.Name && ref.ARN == ""
			names[other.Ref.Name] = true
		}
		if len(names) > MaxStreams {
			return ErrTooManyStreams
		}
		if !present {
			s.first = append(s.first, First{ref, time.Now()})
		}
		return nil
	})
	if running == nil {
		return err
	}
	return running.Add(ctx, ref)
}

// Remove does nothing for a stream that is absent. With wait, it returns once its shards are released.
func (s *Set) Remove(ctx context.Context, ref model.StreamRef, wait bool) error {
	running, err := s.change(ctx, func() error {
		for _, other := range s.first {
			if err := CheckARN(ref, other.Ref.ARN); err != nil {
				return err
			}
		}
		s.first = slices.DeleteFunc(s.first, func(other First) bool { return other.Ref.Name == ref.Name })
		return nil
	})
	if errors.Is(err, ErrStopped) {
		return nil
	} else if running == nil {
		return err
	}
	return running.Remove(ctx, ref, wait)
}

// CheckARN refuses a second stream of a name. The ARN of the first may be empty, if it is not known.
func CheckARN(ref model.StreamRef, arn string) error {
	if ref.ARN != "" && model.StreamName(arn) == ref.Name && arn != ref.ARN {
		return fmt.Errorf("%q has the same name as %q, which this client reads; each stream's must differ", ref, arn)
	}
	return nil
}

// CheckRegion refuses a stream in another region than the given one, which may be empty.
func CheckRegion(ref model.StreamRef, region string) error {
	if ref.Region != "" && region != "" && ref.Region != region {
		return fmt.Errorf("%q is not in %s; use a Consumer for each region", ref, region)
	}
	return nil
}
