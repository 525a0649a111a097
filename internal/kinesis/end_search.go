package kinesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/fetch"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// endingsBeforePoll is how many subscriptions may end, with no record between and no children named.
	endingsBeforePoll = 2
	// routineLife is a subscription's five minutes, less a margin.
	routineLife = 4 * time.Minute
)

// endSearch polls a shard whose subscriptions keep ending without naming children. The
// shard may be closed, and then only GetRecords can prove that its records have ended.
type endSearch struct {
	client *client
	cursor *cursor // the subscriber's
	spec   source.ReadSpec

	endings int     // since the last record or poll
	poller  *poller // nil unless a poll is due
}

// subscriptionEnded notes a subscription that ended, after the given time, without naming children.
func (e *endSearch) subscriptionEnded(life time.Duration) {
	e.endings++
	routine := life >= routineLife && !e.cursor.hints.Closed
	if routine || e.endings < endingsBeforePoll {
		return
	}
	e.endings = 0
	e.cursor.continuation = "" // only SubscribeToShard is documented to take one
	config := Config{Interval: callSpacing, MaxRecords: fetch.FirstLimit}
	e.poller = newPoller(e.client, config, e.cursor, e.spec)
}

func (e *endSearch) recordsArrived() { e.endings = 0 }

func (e *endSearch) due() bool { return e.poller != nil }

// poll makes one call. Another is due only if the reply has left open whether the shard has ended.
func (e *endSearch) poll(ctx context.Context) (*source.Page, error) {
	page, err := e.poller.fetch(ctx, e.cursor.hints)
	if !e.leftOpen(page, err) {
		e.stop()
	}
	if awscall.KindOf(err) != awscall.Denied {
		return page, err
	}
	// An older policy for fan-out has no GetRecords, and an open shard can do without the poll.
	if !e.cursor.hints.Closed {
		return nil, errRoutine
	}
	return nil, fmt.Errorf("the shard is closed, but its subscriptions do not say where it ends: %w", err)
}

// leftOpen reports whether a reply was in an empty stretch, or looked like the last without proving it.
func (e *endSearch) leftOpen(page *source.Page, err error) bool {
	if errors.Is(err, errNoIterator) { // the cursor has earlier positions to try, which a subscription would forget
		return e.cursor.rejections <= len(earlierBy)
	}
	if err != nil {
		return errors.Is(err, errFalseEnd)
	}
	return e.cursor.ended || page.Count == 0 && page.Lag > 0
}

func (e *endSearch) stop() {
	if e.poller != nil {
		e.poller.close()
		e.poller = nil
	}
}
