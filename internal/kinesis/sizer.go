package kinesis

import (
	"time"

	"github.com/kinlease/kinlease/internal/budget"
)

const (
	firstLimit = 100
	// assumedRecordSize stands in until a record has been seen.
	assumedRecordSize = 16 << 10
	emptyReplySize    = 4 << 10
	// A large record needs a buffer of up to twice its size while it is decoded.
	largeRecordSize = 64 << 10
	// maxReplySize is 10 MiB in base64, with the framing of 10,000 records.
	maxReplySize = 16 << 20
)

// sizer fits a GetRecords Limit, which counts records, to a number of bytes.
type sizer struct {
	// handlingTime is how much of the handler's time one reply should take; 0 for any.
	handlingTime time.Duration
	handlers     int
	perRecord    time.Duration // the handler's; 0 until a page is done

	wireSize, quotaSize float64 // per record
	lastReply           int64
	lastRecords         int
	needed              int64 // by a reply of one record that was dropped for want of room
}

// fit returns the Limit for a reply that uses the quota for the given time, and the bytes to
// reserve for it. With least bytes and a lower Limit, the shard can still make progress.
func (s *sizer) fit(most int, worth time.Duration, room *budget.Budget, behind bool) (limit int, least, reserve int64) {
	size, records := s.wireSize, float64(firstLimit)
	share, spare := room.Share()
	if size == 0 {
		size = assumedRecordSize
	} else if perRecord := s.perRecord; s.handlingTime == 0 || perRecord > 0 {
		records = quotaBytesPerSecond * worth.Seconds() / s.quotaSize
		// Bytes that will be given back at once may be more than our share.
		if s.handlerIsFast() {
			share = max(share, spare)
		}
		if s.handlingTime > 0 {
			records = min(records, max(float64(s.handlingTime)/float64(perRecord), float64(s.handlers)))
		}
	}
	limit = max(1, int(min(records, float64(share)/size, float64(most))))
	reserve = min(int64(float64(limit)*size)+emptyReplySize, maxReplySize)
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
func (s *sizer) handlerIsFast() bool {
	perRecord := s.perRecord
	return perRecord > 0 && 4*quotaBytesPerSecond*float64(perRecord) < s.quotaSize*float64(time.Second)
}

// replied learns from a reply. Estimates rise at once and fall by halves.
func (s *sizer) replied(records int, wireBytes int64, quotaBytes int) {
	s.lastReply = wireBytes
	s.lastRecords = records
	s.needed = 0
	if records > 0 {
		wire, quota := float64(wireBytes)/float64(records), max(1, float64(quotaBytes)/float64(records))
		s.wireSize, s.quotaSize = max(wire, (s.wireSize+wire)/2), max(quota, (s.quotaSize+quota)/2)
	}
}

// dropped makes the next attempt ask for fewer records, or, if it cannot, wait for enough room.
func (s *sizer) dropped(limit int, wireBytes int64) {
	if limit == 1 {
		s.needed = wireBytes + emptyReplySize
	}
	s.wireSize = max(s.wireSize, float64(wireBytes)/float64(limit))
	s.quotaSize = max(s.quotaSize, s.wireSize/2)
}
