package kinlease

import (
	"context"
	"errors"
	"fmt"

	"github.com/kinlease/kinlease/internal/catalog"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/sources"
)

// AddStream has this client read a further stream, given by name or ARN. It does nothing
// if the client reads it already. A stream that the application has read before resumes
// from its checkpoints; otherwise [Latest] means the fleet's first AddStream.
//
// The stream is checked as at the start, for as long as ctx lasts, and a failure does not
// stop Run. Before Run, AddStream does no I/O and leaves those checks to Run.
//
// It is refused with a stop position, with a fan-out consumer given by ARN, for another
// ARN of the same name, for another region, for a table if there is fan-out, and beyond 500 streams.
func (c *Consumer) AddStream(ctx context.Context, stream string) error {
	ref, err := c.config.changeableStream(stream)
	if err == nil && c.config.fanOut {
		err = sources.CheckFanOut(ref)
	}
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

// checkAddedStream is the start's checks for a stream that is added later.
func (c *config) checkAddedStream(ctx context.Context, entry *catalog.Entry, problems *health.Problems) error {
	stream := health.Subject{Stream: entry.Ref.Name}
	defer problems.Clear(stream, health.Adding)
	var last error
	observe := func(err error) {
		last = err
		problems.Observe(stream, health.Adding, err)
	}
	for _, step := range []func(context.Context) error{c.firstCall(entry), entry.Prepare} {
		err := retryUntilDone(ctx, observe, step)
		if err != nil && ctx.Err() != nil {
			return errors.Join(err, last)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
