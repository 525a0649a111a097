package tablestream

import (
	"cmp"
	"time"

	"github.com/kinlease/kinlease/internal/source"
)

const (
	// callSpacing is Lambda's. AWS documents no limit on a shard's calls, only on its readers.
	callSpacing = 250 * time.Millisecond
	// idleInterval is between the scans of an idle shard unless the application chooses, since each call is billed.
	idleInterval = time.Second
	// longestWait is an iterator's life, less a margin. A new one would cross the same empty pages again.
	longestWait = 14 * time.Minute
	// backlogAge is how much older than the scan interval a page's records must be to show a backlog.
	backlogAge = 2 * time.Second
)

// Empty pages may come before records. So many in a row are crossed at full speed: at a reader's
// start, after a page of a backlog, and in a closed shard, which is reported if it has not ended by then.
const emptyAtStart, emptyInBacklog, emptyWhenClosed = 4, 16, 600

// pace says when the next GetRecords is due. It does no I/O.
type pace struct {
	config source.Config

	due    time.Time
	behind bool // the shard has a backlog
	// scanBegan and scanRecords are of a scan, which takes several calls if their Limit cuts it short.
	scanBegan   time.Time
	scanRecords int
	idle        time.Duration // the last wait after an empty page
	// searchPages is how many more empty pages are crossed at full speed. emptyClosed counts those of a closed shard.
	searchPages, emptyClosed int
}

func (p *pace) spacing() time.Duration { return min(callSpacing, p.config.Interval) }

// recordsLeft is how many the scan may still read.
func (p *pace) recordsLeft() int { return p.config.MaxRecords - p.scanRecords }

func (p *pace) afterRecords(sent time.Time, records, limit int, lag time.Duration) {
	if p.scanRecords == 0 {
		p.scanBegan = sent
	}
	p.scanRecords += records
	p.idle = 0
	p.emptyClosed = 0
	p.searchPages = 0
	p.behind = records >= limit || lag > p.config.Interval+backlogAge
	p.due = sent.Add(p.spacing())
	if p.behind {
		p.searchPages = emptyInBacklog
	}
	if p.behind && p.recordsLeft() > 0 {
		return
	}
	p.scanRecords = 0
	if !p.behind || !p.config.Rescan {
		wait := min(p.config.Interval-sent.Sub(p.scanBegan), longestWait)
		p.due = sent.Add(max(wait, p.spacing()))
	}
}

func (p *pace) afterEmpty(sent time.Time, closed bool) {
	p.scanRecords = 0
	p.behind = false
	if closed {
		p.emptyClosed++
	}
	if p.searchPages > 0 || closed && !p.endIsOverdue() {
		p.searchPages = max(0, p.searchPages-1)
		p.due = sent.Add(p.spacing())
		return
	}
	least := p.config.Interval
	if !p.config.IntervalChosen {
		least = max(least, min(idleInterval, cmp.Or(p.config.MaxInterval, idleInterval)))
	}
	p.idle = max(least, min(2*p.idle, p.config.MaxInterval))
	p.due = sent.Add(min(p.idle, longestWait))
}

func (p *pace) endIsOverdue() bool { return p.emptyClosed > emptyWhenClosed }
