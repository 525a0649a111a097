package catalog

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/health"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// This file is for a stream that lingers: it is read to its end before the one that has taken its name.
// The stream's row says which one the fleet reads, and only the leader moves that on.

// orLingering returns the earlier stream that the application is still reading, if there is one, and otherwise d.
func (e *Entry) orLingering(ctx context.Context, d source.Description) (source.Description, error) {
	if !e.Traits.Lingers {
		return d, nil
	}
	stored, _, err := e.store.Stream(ctx, e.Ref.Name)
	known := e.Stream() // the row may have been deleted or restored
	if stored.Created.After(known.Created) {
		known = stored
	}
	return d.OrLingering(known, e.Ref, e.Traits), err
}

// advance records the stream that follows the one of an ID. It reports whether the fleet has left that one.
func (e *Entry) advance(ctx context.Context, streamID string) (left bool, err error) {
	hasLeft := func() bool { return e.Stream().ID() != streamID }
	err = e.describing.Do(ctx, hasLeft, func() error {
		asked := time.Now()
		next, found, err := e.Source.Successor(ctx)
		if !found {
			return err
		}
		err = e.describe(ctx) // brings back a row that was lost, whose replacement reports the gap
		if err != nil || hasLeft() {
			return err
		}
		return e.record(ctx, next, "", asked)
	})
	return hasLeft(), err
}

// followEnd moves on from a stream that has been read to its end, or is gone. It takes a listing and that listing's
// error. ended means that no stream follows yet.
func (l *Lister) followEnd(ctx context.Context, listing model.Listing, listErr error) (ended bool, err error) {
	if awscall.KindOf(listErr) == awscall.Missing {
		l.missingSince = cmp.Or(l.missingSince, time.Now())
	} else {
		l.missingSince = time.Time{}
	}
	streamID := l.entry.Stream().ID()
	isGone := !l.missingSince.IsZero() && time.Since(l.missingSince) >= source.SettleAfter
	isDrained := listErr == nil && listing.Stream.ID() == streamID && l.latestEnds().Drained == streamID
	if listErr == nil && !isDrained {
		l.problems.Clear(l.subject(), health.Ended)
	}
	if !isGone && !isDrained {
		return false, listErr
	}
	left, err := l.entry.advance(ctx, streamID)
	if left {
		l.missingSince = time.Time{}
		return false, errListAgain
	}
	if err != nil || isGone {
		return false, cmp.Or(listErr, err)
	}
	l.problems.Set(l.subject().Has(health.Ended, l.entry.Ref.Ended()))
	return true, nil
}

func (e *Entry) recreation() error {
	what := "was deleted and recreated"
	if e.Traits.Lingers {
		what = "was turned off and on again, or its table was recreated, so changes in between are in no stream, " +
			"and any that were left unread in the old one are passed over"
	}
	return fmt.Errorf("%w: stream %q %s; the new one is read from its oldest record",
		model.ErrPossibleGap, e.Ref.Name, what)
}

func (e *Entry) superseded(by model.Stream) error {
	return fmt.Errorf("%w: the application has gone on to %s, so it cannot read the earlier %s: "+
		"name the later stream or the table, or use another application name",
		model.ErrIncompatible, by.FullARN(), e.Ref)
}
