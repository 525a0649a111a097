// Package fetch has what the sources share of a call for records: its size, its memory and its deadline.
package fetch

import (
	"context"
	"time"

	"github.com/kinlease/kinlease/internal/budget"
	"github.com/kinlease/kinlease/internal/source"
)

const (
	// FirstLimit is the Limit while nothing is known of the records.
	FirstLimit = 100
	// untimedLimit is the Limit until a handler that takes one record at a time has been timed.
	// A shard fetches two pages by then, and a slow handler keeps them for long.
	untimedLimit = FirstLimit / 2
	// BytesPerSecond is what a shard may be read at.
	BytesPerSecond = 2 << 20
	// assumedRecordSize stands in until a record has been seen.
	assumedRecordSize = 16 << 10
	emptyReplySize    = 4 << 10
	// A large record needs a buffer of up to twice its size while it is decoded.
	largeRecordSize = 64 << 10
	// MaxReplySize is 10 MiB in base64, with the framing of 10,000 records.
	MaxReplySize = 16 << 20
)

// Sizer fits a GetRecords Limit, which counts records, to a number of bytes.
type Sizer struct {
	// handlingTime is how much of the handler's time one reply should take; 0 for any.
	handlingTime time.Duration
	handlers     int
	perRecord    time.Duration // the handler's; 0 until a page is done

	wireSize, quotaSize float64 // per record
	lastReply           int64
	lastRecords         int
	needed              int64 // by a reply of one record that was dropped for want of room
}

// NewSizer returns the Sizer of one shard's reader.
func NewSizer(config source.Config, handlers int) Sizer {
	if handlers == 0 {
		return Sizer{}
	}
	s := Sizer{handlingTime: 2 * time.Second, handlers: handlers}
	if !config.Rescan {
		s.handlingTime = max(s.handlingTime, 2*config.Interval)
	}
	return s
}

// SetPerRecord takes in how long the handler takes over a record.
func (s *Sizer) SetPerRecord(perRecord time.Duration) { s.perRecord = perRecord }

// LastRecords counts those of the last reply.
func (s *Sizer) LastRecords() int { return s.lastRecords }

// Reserve waits for room for a reply of at most so many records, and returns the Limit that suits the room.
func (s *Sizer) Reserve(ctx context.Context, account *budget.Account, records int, worth time.Duration,
	behind bool,
) (limit int, hold *budget.Hold, err error) {
	limit, least, most := s.fit(records, worth, account.Budget, behind)
	hold, err = account.ReserveUpTo(ctx, least, most)
	if err != nil {
		return 0, nil, err
	}
	return max(1, int(int64(limit)*hold.Size()/most)), hold, nil
}

// NoteBacklog tells the budget when a shard begins or ceases to have a backlog.
func NoteBacklog(account *budget.Account, had, has bool) {
	if has && !had {
		account.AddBehind(1)
	} else if had && !has {
		account.AddBehind(-1)
	}
}

// fit returns the Limit for a reply that uses the quota for the given time, and the bytes to
// reserve for it. With least bytes and a lower Limit, the shard can still make progress.
func (s *Sizer) fit(most int, worth time.Duration, room *budget.Budget, behind bool) (limit int, least, reserve int64) {
	size, records := s.wireSize, float64(FirstLimit)
	if s.handlers == 1 {
		records = untimedLimit
	}
	share, spare := room.Share()
	if size == 0 {
		size = assumedRecordSize
	} else if perRecord := s.perRecord; s.handlingTime == 0 || perRecord > 0 {
		records = BytesPerSecond * worth.Seconds() / s.quotaSize
		// Bytes that will be given back at once may be more than our share.
		if s.handlerIsFast() {
			share = max(share, spare)
		}
		if s.handlingTime > 0 {
			records = min(records, max(float64(s.handlingTime)/float64(perRecord), float64(s.handlers)))
		}
	}
	limit = max(1, int(min(records, float64(share)/size, float64(most))))
	reserve = min(int64(float64(limit)*size)+emptyReplySize, MaxReplySize)
	if !behind {
		reserve = min(reserve, 2*s.lastReply+emptyReplySize)
	}
	reserve = max(min(reserve, max(share, int64(s.wireSize))), s.needed)
	if !behind {
		return limit, min(reserve, emptyReplySize), reserve
	}
	least = min(reserve, max(int64(s.wireSize)+emptyReplySize, s.needed))
	var decoding int64
	if s.wireSize > largeRecordSize {
		decoding = min(2*int64(s.wireSize), room.Limit()/16)
	}
	return limit, least + decoding, reserve + decoding
}

// handlerIsFast reports whether the handler could take four times the quota.
func (s *Sizer) handlerIsFast() bool {
	perRecord := s.perRecord
	return perRecord > 0 && 4*BytesPerSecond*float64(perRecord) < s.quotaSize*float64(time.Second)
}

// Replied learns from a reply. Estimates rise at once and fall by halves.
func (s *Sizer) Replied(records int, wireBytes int64, quotaBytes int) {
	s.lastReply = wireBytes
	s.lastRecords = records
	s.needed = 0
	if records > 0 {
		wire, quota := float64(wireBytes)/float64(records), max(1, float64(quotaBytes)/float64(records))
		s.wireSize, s.quotaSize = max(wire, (s.wireSize+wire)/2), max(quota, (s.quotaSize+quota)/2)
	}
}

// Dropped makes the next attempt ask for fewer records, or, if it cannot, wait for enough room.
func (s *Sizer) Dropped(limit int, wireBytes int64) {
	if limit == 1 {
		s.needed = wireBytes + emptyReplySize
	}
	s.wireSize = max(s.wireSize, float64(wireBytes)/float64(limit))
	s.quotaSize = max(s.quotaSize, s.wireSize/2)
}
