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
		err = c.streams.Add(ctx, ref)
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
		err = c.streams.Remove(ctx, ref, !c.isInsideRun(ctx))
	}
	if err != nil {
		return fmt.Errorf("kinlease: RemoveStream: %w", err)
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

	admitting sync.Mutex // makes the check of the limits one step with the adding
}

func (r *runningStreams) Add(ctx context.Context, ref model.StreamRef) error {
	if err := catalog.CheckRegion(ref, r.region); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life.leaving, cancel)()
	for asked := time.Now(); r.life.leaving.Err() == nil; {
		var err error
		if present := r.catalog.Find(ref.Name); present == nil {
			err = r.open(ctx, ref, asked)
		} else if err = catalog.CheckARN(ref, present.Stream().ARN); err == nil && present.Leaving() {
			err = present.Removed().Wait(ctx)
		} else {
			return err
		}
		if err != nil && r.life.leaving.Err() == nil {
			return err
		}
	}
	return catalog.ErrStopped
}

// open checks a stream, and adds it unless another call has been quicker.
func (r *runningStreams) open(ctx context.Context, ref model.StreamRef, asked time.Time) error {
	if len(r.catalog.Entries()) >= catalog.MaxStreams { // spares the calls to AWS; admit decides
		return catalog.ErrTooManyStreams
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
	return r.admit(entry)
}

// admit adds a stream that has been checked, if the limits on streams and shards leave room for it.
func (r *runningStreams) admit(entry *catalog.Entry) error {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if r.catalog.Find(entry.Ref.Name) != nil {
		return nil
	}
	entries := append(slices.Clip(r.catalog.Entries()), entry)
	if len(entries) > catalog.MaxStreams {
		return catalog.ErrTooManyStreams
	}
	err := checkOpenShards(entries)
	if err != nil {
		return err
	}
	r.catalog.Add(entry)
	return nil
}

func (r *runningStreams) Remove(ctx context.Context, ref model.StreamRef, wait bool) error {
	entry := r.catalog.Find(ref.Name)
	if entry == nil {
		return nil
	} else if err := catalog.CheckARN(ref, entry.Stream().ARN); err != nil {
		return err
	}
	r.catalog.Remove(entry, r.config.fleet.maxAge)
	if r.watch.Forget(ref.Name); !wait {
		return nil
	}
	defer entry.StopReading()
	return entry.Removed().Wait(ctx)
}

func (r *runningStreams) NamesOrARNs() []string { return r.catalog.NamesOrARNs() }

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
