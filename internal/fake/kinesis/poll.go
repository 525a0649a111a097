package kinesis

import (
	"strconv"
	"strings"
	"time"
)

// emptyReplySpan is the stretch of a shard that one empty reply covers.
const emptyReplySpan = time.Minute

// SetEmptyReplies makes each iterator that starts at or before a shard's oldest
// record yield n empty replies first. Each is a minute less behind than the last.
func (s *Service) SetEmptyReplies(name, shardID string, n int) error {
	return s.withShard(name, shardID, func(sh *shard) error {
		sh.emptyReplies = n
		return nil
	})
}

// iterator carries all its state, so that it can be used twice and costs the
// Service no memory.
type iterator struct {
	stream, shard string
	incarnation   int64
	position      int64
	emptyReplies  int64
	issued        int64 // epoch nanoseconds
}

func (sh *shard) iterator(position, emptyReplies int) string {
	text := append(make([]byte, 0, 128), sh.stream.name...)
	text = append(append(text, '/'), sh.id...)
	for _, n := range [...]int64{int64(sh.stream.incarnation), int64(position), int64(emptyReplies), time.Now().UnixNano()} {
		text = strconv.AppendInt(append(text, '/'), n, 10)
	}
	return string(text)
}

func parseIterator(text string) (it iterator, ok bool) {
	fields := strings.Split(text, "/")
	if len(fields) != 6 {
		return iterator{}, false
	}
	it.stream, it.shard = fields[0], fields[1]
	for i, n := range [...]*int64{&it.incarnation, &it.position, &it.emptyReplies, &it.issued} {
		var err error
		if *n, err = strconv.ParseInt(fields[2+i], 10, 64); err != nil {
			return iterator{}, false
		}
	}
	return it, true
}

// start is where a client asks to begin reading.
type start struct {
	Type           string
	SequenceNumber string
	Timestamp      *epoch
}

func (s *Service) resolve(sh *shard, from start) (int, error) {
	switch from.Type {
	case "TRIM_HORIZON":
		return sh.oldest, nil
	case "LATEST":
		return sh.end, nil
	case "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER":
		position, err := sh.positionOf(from.SequenceNumber, from.Type == "AFTER_SEQUENCE_NUMBER")
		if err == nil && s.opts.RefuseTrimmed && sh.oldest > 0 && from.SequenceNumber <= sh.sequence(recordOffset(sh.oldest-1)) {
			err = refuse(codeInvalid, "StartingSequenceNumber %s on shard %s is older than the stream's retention.", from.SequenceNumber, sh.id)
		}
		return position, err
	case "AT_TIMESTAMP":
		if from.Timestamp == nil {
			return 0, refuse(codeInvalid, "AT_TIMESTAMP needs a Timestamp.")
		}
		at, now := from.Timestamp.time(), s.clock()
		if at.After(now) {
			return 0, refuse(codeInvalid,
				"The timestampInMillis parameter cannot be greater than the currentTimestampInMillis. timestampInMillis: %d, currentTimestampInMillis: %d",
				at.UnixMilli(), now.UnixMilli())
		}
		return sh.since(at), nil
	}
	return 0, refuse(codeValidation, "Unknown shard iterator type %q.", from.Type)
}

func (sh *shard) throttled() error {
	return refuse(codeThroughput, "Rate exceeded for shard %s in stream %s under account %s.", sh.id, sh.stream.name, Account)
}

func (s *Service) getShardIterator(st *stream, in *input) (Reply, error) {
	sh, err := st.shard(in.ShardID, s.clock())
	if err != nil {
		return Reply{}, err
	}
	position, err := s.resolve(sh, start{Type: in.ShardIteratorType, SequenceNumber: in.StartingSequenceNumber, Timestamp: in.Timestamp})
	if err != nil {
		return Reply{}, err
	}
	if !s.admit(&sh.iterators, iteratorsPerSecond) {
		return Reply{}, sh.throttled()
	}
	emptyReplies := 0
	if position <= sh.oldest && in.ShardIteratorType != "LATEST" {
		emptyReplies = sh.emptyReplies
	}
	return jsonReply(object{"ShardIterator": sh.iterator(position, emptyReplies)}), nil
}

// follow returns the shard that a request's iterator points into.
func (s *Service) follow(in *input, now time.Time) (*shard, error) {
	it := in.iterator
	if it.stream == "" || in.StreamARN != "" && in.StreamARN != StreamARN(it.stream) {
		return nil, refuse(codeInvalid, "Invalid ShardIterator.")
	}
	st, err := s.stream(it.stream)
	switch {
	case err != nil:
		return nil, err
	case int64(st.incarnation) != it.incarnation:
		return nil, shardNotFound(it.stream, it.shard)
	case !st.serving():
		return nil, st.notReady(codeNotFound)
	case time.Since(time.Unix(0, it.issued)) > s.opts.IteratorLife:
		return nil, refuse(codeExpiredIterator, "Iterator expired: it is older than %v.", s.opts.IteratorLife)
	}
	return st.shard(it.shard, now)
}

func (s *Service) getRecords(in *input) (Reply, error) {
	limit := maxReplyRecords
	if in.Limit != nil {
		limit = *in.Limit
	}
	if limit < 1 || limit > maxReplyRecords {
		return Reply{}, refuse(codeInvalid, "Limit must be from 1 to %d, not %d.", maxReplyRecords, limit)
	}
	now := s.clock()
	sh, err := s.follow(in, now)
	if err != nil {
		return Reply{}, err
	}
	if time.Now().Before(sh.inDebtUntil) || !s.admit(&sh.reads, readsPerSecond) {
		return Reply{}, sh.throttled()
	}
	emptyReplies := in.iterator.emptyReplies
	if emptyReplies > 0 {
		limit = 0
	}
	b := sh.read(int(in.iterator.position), limit, maxReplyBytes)
	sh.inDebtUntil = s.paidOff(b.bytes)
	lag := sh.lag(b.to, now) + emptyReplies*emptyReplySpan.Milliseconds()
	if emptyReplies == 0 && sh.endsAt(b.to) {
		return b.reply(lag, "ChildShards", sh.childrenJSON()), nil
	}
	return b.reply(lag, "NextShardIterator", appendString(nil, sh.iterator(b.to, int(max(emptyReplies-1, 0))))), nil
}

func (sh *shard) childrenJSON() []byte {
	children := make([]object, len(sh.children))
	for i, child := range sh.children {
		children[i] = object{
			"HashKeyRange": hashRange{StartingHashKey: child.firstText, EndingHashKey: child.lastText},
			"ParentShards": child.parents,
			"ShardId":      child.id,
		}
	}
	return marshal(children)
}
