package streams

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// iterator is a place in a shard. As on AWS, its text begins with the stream's ARN.
type iterator struct {
	arn, shard string
	// from is the least sequence number still to be read. passed is that of the last record read, or 0.
	from, passed uint64
	// reached is how far empty stretches have been crossed, and issued is by the host's clock. Both are Unix ms.
	reached, issued int64
	empties         int // replies in a row that EmptyPages has made empty
}

const iteratorLayout = "%s %d %d %d %d %d"

func (it iterator) String() string {
	return fmt.Sprintf("%s|1|"+iteratorLayout,
		it.arn, it.shard, it.from, it.passed, it.reached, time.Now().UnixMilli(), it.empties)
}

func parseIterator(text string) (it iterator, err error) {
	arn, rest, _ := strings.Cut(text, "|1|")
	it.arn = arn
	_, err = fmt.Sscanf(rest, iteratorLayout, &it.shard, &it.from, &it.passed, &it.reached, &it.issued, &it.empties)
	if err != nil {
		return iterator{}, refuse(codeValidation, "Invalid ShardIterator")
	}
	return it, nil
}

func (s *Service) getShardIterator(r *Request) (object, error) {
	in := r.input
	st, err := s.streamByARN(in.StreamArn)
	if err != nil {
		return nil, err
	}
	sh, err := s.shardToRead(st, in.ShardID)
	if err != nil {
		return nil, err
	}
	now := s.clock()
	it := iterator{arn: st.arn(), shard: sh.id, from: sh.trimmed + 1}
	it.reached = max(sh.opened.UnixMilli(), now.Add(-Retention).UnixMilli())
	switch in.ShardIteratorType {
	case "TRIM_HORIZON":
	case "LATEST":
		it.from = sh.last + 1
		it.reached = now.UnixMilli()
	case "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER":
		err = s.seekSequence(&it, sh, in.SequenceNumber, in.ShardIteratorType == "AFTER_SEQUENCE_NUMBER")
	case "AT_TIMESTAMP":
		at := time.UnixMilli(int64(math.Round(in.Timestamp * 1000)))
		if s.opts.Timestamps == PastEndNoIterator && sh.endedBefore(at) {
			return object{}, nil
		}
		err = s.seekTime(&it, sh, at)
	default:
		err = refuse(codeValidation, "Invalid ShardIteratorType %q", in.ShardIteratorType)
	}
	return object{"ShardIterator": it.String()}, err
}

func (sh *shard) endedBefore(t time.Time) bool { return !sh.closed.IsZero() && sh.closed.Before(t) }

// following returns the records from a sequence number on.
func (sh *shard) following(sequence uint64) []record {
	at, _ := slices.BinarySearchFunc(sh.records, sequence, func(r record, sequence uint64) int {
		return cmp.Compare(r.sequence, sequence)
	})
	return sh.records[at:]
}

func (s *Service) seekSequence(it *iterator, sh *shard, text string, after bool) error {
	sequence, err := s.parseSequence(text)
	switch {
	case err != nil:
		return err
	case sequence < sh.first || sequence > max(sh.first, sh.last):
		return refuse(codeValidation, "Invalid SequenceNumber %s for shard %s", text, sh.id)
	case sequence <= sh.trimmed:
		return errTrimmed
	}
	it.from = sequence
	rest := sh.following(sequence)
	if len(rest) > 0 {
		it.reached = rest[0].made.UnixMilli()
	}
	if after {
		it.from++
		it.passed = sequence
	}
	return nil
}

func (s *Service) seekTime(it *iterator, sh *shard, at time.Time) error {
	switch {
	case s.opts.Timestamps == TimestampsFail:
		return refuse(codeInternal, "Internal server error")
	case s.opts.Timestamps == TimestampsInvalid:
		return refuse(codeValidation, "Invalid ShardIteratorType \"AT_TIMESTAMP\"")
	case at.After(s.clock()), s.opts.Timestamps == PastEndInvalid && sh.endedBefore(at):
		return refuse(codeValidation, "Invalid Timestamp")
	}
	it.reached = max(it.reached, at.UnixMilli())
	for _, r := range sh.records {
		if !r.made.Truncate(time.Second).Before(at) {
			break
		}
		it.from = r.sequence + 1
	}
	return nil
}

func (s *Service) getRecords(r *Request) (Reply, error) {
	it, sh, err := s.admitRead(r.input)
	if err != nil {
		return Reply{}, err
	}
	records, ended := s.advance(&it, sh, cmp.Or(r.input.Limit, maxReplyRecords))
	reply := Reply{Records: len(records), Body: []byte("{")}
	if !ended {
		reply.Body = fmt.Appendf(reply.Body, `"NextShardIterator":%q,`, it)
	}
	reply.Body = append(reply.Body, `"Records":[`...)
	for i, r := range records {
		if i > 0 {
			reply.Body = append(reply.Body, ',')
		}
		reply.Body = append(reply.Body, r.encoded...)
		reply.Bytes += len(r.encoded)
	}
	reply.Body = append(reply.Body, "]}"...)
	reply.Behind = !ended && (len(sh.following(it.from)) > 0 || !sh.closed.IsZero())
	return reply, nil
}

func (s *Service) admitRead(in input) (iterator, *shard, error) {
	it, err := parseIterator(in.ShardIterator)
	if err != nil {
		return it, nil, err
	}
	st, err := s.streamByARN(it.arn)
	if err != nil {
		return it, nil, err
	}
	sh, err := s.shardToRead(st, it.shard)
	switch {
	case err != nil:
	case in.Limit < 0 || in.Limit > maxReplyRecords:
		err = refuse(codeLimit, "Limit must be from 1 to %d", maxReplyRecords)
	case time.Since(time.UnixMilli(it.issued)) >= s.opts.IteratorLife:
		err = refuse(codeExpiredIterator, "Iterator expired")
	case !s.admit(&sh.reads, s.opts.ReadsPerSecond):
		err = refuse(codeLimit, "Rate exceeded for shard %s", sh.id)
	case it.from <= sh.trimmed, s.opts.IdleTrimmed && it.passed > 0 && it.passed <= sh.trimmed:
		err = errTrimmed
	}
	return it, sh, err
}

// advance moves an iterator over one reply.
func (s *Service) advance(it *iterator, sh *shard, limit int) (records []record, ended bool) {
	readable := s.clock().Add(-s.opts.LateBy)
	reach := readable
	if s.opts.EmptySpan > 0 && readable.Sub(time.UnixMilli(it.reached)) > s.opts.EmptySpan {
		reach = time.UnixMilli(it.reached).Add(s.opts.EmptySpan)
	}
	rest := sh.following(it.from)
	if len(rest) > 0 && !rest[0].made.After(reach) {
		records = firstPage(rest, limit, readable)
	}
	ended = len(records) == len(rest) && !sh.closed.IsZero() && !sh.closed.After(reach)
	if (len(records) > 0 || ended) && it.empties < s.opts.EmptyPages {
		it.empties++
		return nil, false
	}
	it.empties = 0
	if len(records) == 0 {
		it.reached = max(it.reached, reach.UnixMilli())
		return nil, ended
	}
	last := records[len(records)-1]
	it.from = last.sequence + 1
	it.passed = last.sequence
	it.reached = last.made.UnixMilli()
	return records, ended && !s.opts.SeparateEnd
}

func firstPage(records []record, limit int, readable time.Time) []record {
	size := 0
	for i, r := range records {
		size += r.size
		if i == limit || i > 0 && size > maxReplyBytes || r.made.After(readable) {
			return records[:i]
		}
	}
	return records
}
