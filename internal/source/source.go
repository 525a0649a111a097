// Package source says what the library needs of a stream. Package kinesis implements it.
package source

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/syncx"
)

// Source is one stream. It is safe for concurrent use.
type Source interface {
	// Ping makes the cheapest call that shows that the stream can be listed, and sets the Clock.
	Ping(ctx context.Context) error
	Describe(ctx context.Context) (Description, error)
	// Prepare is called once, after the first description and before Open or Probe.
	// It returns only errors that would be met again, such as a missing permission.
	Prepare(ctx context.Context, streamARN string) error
	// List returns every shard that has not expired.
	List(ctx context.Context) ([]model.Shard, error)
	// Exists asks about one shard, which a listing may have left out.
	Exists(ctx context.Context, shardID string) (bool, error)
	// Probe learns whether this client could read a shard, without disturbing its reader.
	Probe(ctx context.Context, shardID string) error
	Clock() *Clock
	Open(ReadSpec) Reader
}

// Description is what a source says of itself.
type Description struct {
	ARN        string
	Created    time.Time
	Retention  time.Duration
	OpenShards int
}

// SilenceLimit is how long a source may send nothing during a call.
const SilenceLimit = 5 * time.Second

// ReadSpec says what a Reader reads. All times are by the source's clock.
type ReadSpec struct {
	ShardID    string
	Checkpoint model.Checkpoint
	ReadUntil  time.Time // what an earlier reader last noted
	Start      time.Time // where to begin without a checkpoint; zero for the oldest record
	Stop       time.Time // records from this time on are not read; zero for never
	Unpack     bool      // deliver the user records of KPL aggregates
	// Handlers is how many records are handled at once, or 0 if Hints.PerRecord says little (batches).
	Handlers int
	Budget   *budget.Budget
	Pause    *syncx.Gate // may be nil
}

// Hints are what may change while a shard is read.
type Hints struct {
	PerRecord time.Duration // how long a record of the last finished page took to handle; 0 if unknown
	Retention time.Duration // the stream's; 0 if unknown
}

// Reader reads one shard. It is for one goroutine.
type Reader interface {
	// Next waits until a call is due and fetches a page. After any error but
	// ErrGone it may be called again at once: it keeps its position and its pace.
	Next(ctx context.Context, hints Hints) (*Page, error)
	Close()
}

var (
	// ErrGone means that the shard has expired.
	ErrGone = errors.New("the shard no longer exists")
	// ErrPaused means that Next found Pause closed when a call was due. The caller waits for it to open.
	ErrPaused = errors.New("fetching is paused")
	// ErrSilent marks a subscription that was accepted and then fell silent.
	// Whether the source can be reached shows when it is renewed.
	ErrSilent = errors.New("the subscription will be renewed")
)

// RecheckError asks the caller to make sure, before it calls Next again, that the
// stream has not been recreated. Its text and Unwrap are Err's.
type RecheckError struct {
	Err error
	// Rejected means that the source refused the reader's position: Err is to be
	// reported, and the check must succeed. Otherwise the reader has only made no
	// call for a long time: there is nothing to report, and the check may fail.
	Rejected bool
}

func (e *RecheckError) Error() string { return e.Err.Error() }
func (e *RecheckError) Unwrap() error { return e.Err }

// GapError says that records after Since may have expired unread. The caller reports
// it and calls Next again, which goes on and returns any page that had been fetched.
type GapError struct{ Since time.Time }

func (e *GapError) Error() string {
	return "records after " + e.Since.UTC().Format(time.RFC3339) + " may have expired unread"
}

// Page is one reply, less what had been consumed before. Its bytes count against the budget until Done.
type Page struct {
	// Records yields the user records in order. The *Record is valid only until the next is yielded. Never nil.
	Records iter.Seq[*Record]
	// Count is of Kinesis records, so an aggregate is one. Bytes is data and keys, as the quota counts.
	Count, Bytes int
	Lag          time.Duration
	// ReadUntil, if set, says that no later page holds a record that arrived before it.
	ReadUntil time.Time
	// Ended marks the last page of a closed shard, and Stopped the last before the stop position.
	Ended, Stopped bool
	Hold           *budget.Hold // may be nil
}

// Done releases Hold and lets go of the records. Count stays.
func (p *Page) Done() {
	p.Records = func(func(*Record) bool) {}
	if p.Hold != nil {
		p.Hold.Release()
	}
}

// Record is one user record.
type Record struct {
	Data []byte
	Key  string
	model.Checkpoint
}
