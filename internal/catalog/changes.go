package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

// This file adds and removes streams.

// MaxStreams keeps the plan within a row, and the leader's descriptions within the account's quota.
const MaxStreams = 500

// Why a stream is not added.
var (
	ErrTooManyStreams = fmt.Errorf("a client reads at most %d streams: divide them among applications", MaxStreams)
	errStopped        = errors.New("the Consumer has been stopped")
)

// Add does nothing for a stream that is present. Before Begin it does no I/O, and leaves the stream pending.
func (c *Catalog) Add(ctx context.Context, ref model.StreamRef) error {
	c.mu.Lock()
	runCtx := c.runCtx
	if runCtx == nil {
		defer c.mu.Unlock()
		return c.addPending(ref)
	}
	c.mu.Unlock()

	err := c.awaitStart(ctx, runCtx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(runCtx, cancel)()
	if runCtx.Err() == nil {
		err = c.addReady(ctx, ref)
	}
	if runCtx.Err() != nil {
		return errStopped
	}
	return err
}

// addPending needs the lock.
func (c *Catalog) addPending(ref model.StreamRef) error {
	err := CheckRegion(ref, c.region())
	if err != nil {
		return err
	}
	present := find(c.entries, ref.Name)
	if present == nil {
		return c.admit(c.newEntry(ref, time.Now()))
	}
	err = present.checkSame(ref)
	if err == nil && ref.ARN != "" {
		present.alias = ref
	}
	return err
}

func (c *Catalog) awaitStart(ctx, runCtx context.Context) error {
	select {
	case <-c.started:
	case <-runCtx.Done():
	case <-ctx.Done():
	}
	switch {
	case syncx.Done(c.started).Ended():
		return nil
	case runCtx.Err() != nil:
		return errStopped
	}
	return fmt.Errorf("the Consumer is still starting: %w", ctx.Err())
}

func (c *Catalog) addReady(ctx context.Context, ref model.StreamRef) error {
	err := CheckRegion(ref, c.services.Region)
	for err == nil {
		present := c.Find(ref.Name)
		if present == nil {
			err = c.checkAndAdmit(ctx, ref)
			continue
		}
		err = present.checkSame(ref)
		if err != nil || !present.Leaving() {
			return err
		}
		err = present.Removed().Wait(ctx)
	}
	return err
}

// checkAndAdmit adds nothing if another call has been quicker.
func (c *Catalog) checkAndAdmit(ctx context.Context, ref model.StreamRef) error {
	if len(c.Entries()) >= MaxStreams { // spares the calls to AWS; admit decides
		return ErrTooManyStreams
	}
	e := c.Open(ref, c.config.Start)
	err := c.services.Check(ctx, e)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if find(c.entries, ref.Name) != nil {
		return nil
	}
	return c.admit(e)
}

// admit adds a stream if the limits leave room for it. It needs the lock.
func (c *Catalog) admit(e *Entry) error {
	entries := append(slices.Clip(c.entries), e)
	if len(entries) > MaxStreams {
		return ErrTooManyStreams
	}
	err := c.checkOpenShards(entries)
	if err != nil {
		return err
	}
	c.entries = entries
	c.Changed.Notify()
	return nil
}

func (c *Catalog) checkOpenShards(entries []*Entry) error {
	shards := 0
	for _, e := range entries {
		shards += e.OpenShards()
	}
	if shards > c.config.MaxShards {
		return fmt.Errorf("the streams have %d open shards and one application supports %d: "+
			"merge shards, or divide the streams among applications", shards, c.config.MaxShards)
	}
	return nil
}

// Remove takes a stream out of NamesOrARNs, so that the leader gives its shards to others. It does nothing for
// a stream that is absent. With wait, it returns once the shards are released, or has them drain at once.
func (c *Catalog) Remove(ctx context.Context, ref model.StreamRef, wait bool) error {
	c.mu.Lock()
	runCtx := c.runCtx
	if runCtx != nil {
		c.mu.Unlock()
		err := c.awaitStart(ctx, runCtx)
		if errors.Is(err, errStopped) {
			return nil
		}
		if err != nil {
			return err
		}
		c.mu.Lock()
	}
	e, err := c.beginRemoval(ref)
	c.mu.Unlock()
	if e == nil || !wait {
		return err
	}
	defer e.Drain()
	return e.Removed().Wait(ctx)
}

// beginRemoval needs the lock.
func (c *Catalog) beginRemoval(ref model.StreamRef) (*Entry, error) {
	e := find(c.entries, ref.Name)
	if e == nil {
		return nil, nil
	}
	err := checkARN(ref, e.knownARN())
	if err != nil {
		return nil, err
	}
	if e.Leaving() {
		return e, nil
	}
	e.leaving.Store(true)
	if e.readers > 0 {
		time.AfterFunc(c.config.LeaveWithin, e.Drain)
	}
	c.dropIfUnread(e)
	c.Changed.Notify()
	return e, nil
}

// knownARN is empty for a stream that was given by name, until it has been described.
func (e *Entry) knownARN() string { return cmp.Or(e.Stream().ARN, e.Ref.ARN, e.alias.ARN) }

// checkSame refuses to add a stream that shares only its name with the one that is read.
func (e *Entry) checkSame(ref model.StreamRef) error {
	err := checkARN(ref, e.knownARN())
	if err == nil && ref.Label != "" && ref.Label != cmp.Or(e.Stream().Label, e.Ref.Label) {
		return fmt.Errorf("%q is of the same table as %q, which this client reads: remove that first", ref, e.Ref)
	}
	return err
}

// checkARN refuses a second stream of a name. The ARN of the first may be empty, if it is not known.
func checkARN(ref model.StreamRef, arn string) error {
	if ref.ARN != "" && arn != "" && arn != ref.ARN {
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
