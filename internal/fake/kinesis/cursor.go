package kinesis

import (
	"strconv"
	"time"
)

// cursor is a reader's place in a shard, for polling and fan-out alike.
type cursor struct {
	position int
	reached  int64 // the stream time that has been crossed, in epoch milliseconds
	starved  bool  // see Answers.StarveTrimmed
}

// start is where a client asks to begin reading.
type start struct {
	Type           string
	SequenceNumber string
	Timestamp      *epoch
}

// shardToRead finds a shard for a reader, which may be given an expired one.
func (s *Service) shardToRead(st *stream, id string, now time.Time) (*shard, error) {
	sh, err := st.shard(id, now)
	if expired := st.byID[id]; err != nil && expired != nil {
		switch s.opts.ExpiredShard {
		case ExpiredEndsAtOnce:
			return expired, nil
		case ExpiredInvalid:
			return nil, refuse(codeInvalid, "Shard %s in stream %s is past the stream's retention.", id, st.name)
		case ExpiredNotFound:
		}
	}
	return sh, err
}

func (s *Service) resolve(sh *shard, from start) (cursor, error) {
	now := s.clock()
	switch from.Type {
	case "TRIM_HORIZON":
		return cursor{position: sh.oldest}, nil
	case "LATEST":
		return cursor{position: s.readableEnd(sh, now), reached: now.UnixMilli()}, nil
	case "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER":
		return s.resolveSequence(sh, from)
	case "AT_TIMESTAMP":
		if from.Timestamp == nil {
			return cursor{}, refuse(codeInvalid, "AT_TIMESTAMP needs a Timestamp.")
		}
		at, latest := from.Timestamp.time(), now.Add(-s.opts.TimestampMargin)
		if at.After(latest) {
			return cursor{}, refuse(codeInvalid,
				"The timestampInMillis parameter cannot be greater than the currentTimestampInMillis. timestampInMillis: %d, currentTimestampInMillis: %d",
				at.UnixMilli(), latest.UnixMilli())
		}
		return cursor{position: sh.since(at), reached: at.UnixMilli()}, nil
	}
	return cursor{}, refuse(codeValidation, "Unknown shard iterator type %q.", from.Type)
}

func (s *Service) resolveSequence(sh *shard, from start) (cursor, error) {
	position, err := sh.positionOf(from.SequenceNumber, from.Type == "AFTER_SEQUENCE_NUMBER")
	if err != nil {
		return cursor{}, err
	}
	c := cursor{position: position}
	offset := offsetOf(from.SequenceNumber)
	trimmed := !sh.expired && sh.oldest > 0 && offset <= recordOffset(sh.oldest-1)
	switch named := int(offset/stride) - 1; {
	case trimmed && s.opts.RefuseTrimmed:
		return c, refuse(codeInvalid, "StartingSequenceNumber %s on shard %s is older than the stream's retention.", from.SequenceNumber, sh.id)
	case trimmed:
		c.starved = s.opts.StarveTrimmed
	case isContinuation(from.SequenceNumber):
		c.reached = sh.opened.UnixMilli() + (offset%stride-1)*1000
	case named >= sh.oldest:
		c.reached = sh.at(named).arrival()
	}
	return c, nil
}

// continuation lies between records, and advances with time on an idle shard.
func (sh *shard) continuation(c cursor) string {
	if c.starved { // a number that is trimmed too
		return sh.sequence(int64(c.position) * stride)
	}
	return sh.sequence(offsetBefore(c.position, 1+(c.reached-sh.opened.UnixMilli())/1000))
}

func offsetOf(sequence string) int64 {
	offset, _ := strconv.ParseInt(sequence[max(len(sequence)-offsetDigits, 0):], 10, 64) // 0 if there is none
	return offset
}

func isContinuation(sequence string) bool {
	n := offsetOf(sequence) % stride
	return n > 0 && n < stride-1
}

// readableEnd returns the position of the first record that cannot be read yet.
func (s *Service) readableEnd(sh *shard, now time.Time) int {
	if s.opts.LateBy == 0 {
		return sh.end
	}
	return sh.since(now.Add(time.Millisecond - s.opts.LateBy))
}

// step is what one reply or event holds, and where it leaves the reader.
type step struct {
	batch
	next cursor
	lag  int64
	last bool // of a closed shard
}

func (s *Service) advance(sh *shard, c cursor, maxRecords, maxBytes int, now time.Time) step {
	if c.starved {
		return step{next: c, lag: sh.stream.retention.Milliseconds()}
	}
	from, end, span := max(c.position, sh.oldest), s.readableEnd(sh, now), s.opts.EmptySpan.Milliseconds()
	reached := max(c.reached, sh.opened.UnixMilli(), now.Add(-sh.stream.retention).UnixMilli())
	count := min(maxRecords, max(end-from, 0))
	if span > 0 {
		count = sh.runWithin(span, reached, from, count)
	}
	b := sh.read(from, count, maxBytes)
	if b.to > b.from {
		reached = sh.at(b.to - 1).arrival()
	}

	// Something comes next: a record, the shard's closing, or the present.
	ahead, lag := now.UnixMilli(), int64(0)
	if b.to < end {
		ahead = sh.at(b.to).arrival()
		lag = max(1, now.UnixMilli()-ahead)
	} else if sh.endsAt(b.to) {
		ahead = sh.closed.UnixMilli()
	}
	if span > 0 && ahead-reached > span {
		reached += span
		return step{batch: b, next: cursor{position: b.to, reached: reached}, lag: max(1, now.UnixMilli()-reached)}
	}
	return step{batch: b, next: cursor{position: b.to, reached: ahead}, lag: lag, last: sh.endsAt(b.to)}
}

// runWithin counts the records from a position on, up to limit, that each arrived
// at most span after the one before.
func (sh *shard) runWithin(span, reached int64, from, limit int) (count int) {
	for ; count < limit && sh.at(from+count).arrival()-reached <= span; count++ {
		reached = sh.at(from + count).arrival()
	}
	return count
}

// answer encodes a step. Unless it is the last, field and value say how to go on.
func (s *Service) answer(sh *shard, st step, field, value string) Reply {
	fields := make([]byte, 0, len(value)+96)
	if !st.last {
		fields = append(appendString(append(appendString(fields, field), ':'), value), ',')
	}
	if st.last && !s.opts.NoChildren || !st.last && s.opts.EarlyChildren && sh.isClosed() {
		fields = append(append(append(fields, `"ChildShards":`...), sh.childrenJSON()...), ',')
	}
	return st.reply(st.lag, fields)
}
