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
	reached       int64
	starved       int64 // 1 or 0
	emptyReplies  int64
	issued        int64 // epoch nanoseconds
}

func (sh *shard) iterator(c cursor, emptyReplies int) string {
	var starved int64
	if c.starved {
		starved = 1
	}
	text := append(make([]byte, 0, 128), sh.stream.name...)
	text = append(append(text, '/'), sh.id...)
	for _, n := range [...]int64{int64(sh.stream.incarnation), int64(c.position), c.reached, starved, int64(emptyReplies), time.Now().UnixNano()} {
		text = strconv.AppendInt(append(text, '/'), n, 10)
	}
	return string(text)
}

func parseIterator(text string) (it iterator, ok bool) {
	fields := strings.Split(text, "/")
	if len(fields) != 8 {
		return iterator{}, false
	}
	it.stream, it.shard = fields[0], fields[1]
	for i, n := range [...]*int64{&it.incarnation, &it.position, &it.reached, &it.starved, &it.emptyReplies, &it.issued} {
		var err error
		if *n, err = strconv.ParseInt(fields[2+i], 10, 64); err != nil {
			return iterator{}, false
		}
	}
	return it, true
}

func (sh *shard) throttled() error {
	return refuse(codeThroughput, "Rate exceeded for shard %s in stream %s under account %s.", sh.id, sh.stream.name, Account)
}

func (s *Service) getShardIterator(st *stream, in *input) (Reply, error) {
	sh, err := s.shardToRead(st, in.ShardID, s.clock())
	if err != nil {
		return Reply{}, err
	}
	c, err := s.resolve(sh, start{Type: in.ShardIteratorType, SequenceNumber: in.StartingSequenceNumber, Timestamp: in.Timestamp})
	if err != nil {
		return Reply{}, err
	}
	if !s.admit(&sh.iterators, iteratorsPerSecond) {
		return Reply{}, sh.throttled()
	}
	pastEnd := in.ShardIteratorType == "LATEST" || in.ShardIteratorType == "AT_TIMESTAMP" && in.Timestamp.time().After(sh.closed)
	if s.opts.NoIteratorPastEnd && sh.isClosed() && pastEnd {
		return jsonReply(object{}), nil
	}
	emptyReplies := 0
	if c.position <= sh.oldest && in.ShardIteratorType != "LATEST" {
		emptyReplies = sh.emptyReplies
	}
	return jsonReply(object{"ShardIterator": sh.iterator(c, emptyReplies)}), nil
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
	return s.shardToRead(st, it.shard, now)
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
	if !s.admitRead(sh) {
		return Reply{}, sh.throttled()
	}
	it := in.iterator
	if it.emptyReplies > 0 {
		limit = 0
	}
	st := s.advance(sh, cursor{position: int(it.position), reached: it.reached, starved: it.starved == 1}, limit, maxReplyBytes, now)
	err = sh.stream.decrypt(st.batch)
	if err != nil {
		return Reply{}, err
	}
	sh.inDebtUntil = s.paidOff(sh.inDebtUntil, st.bytes)
	st.lag += it.emptyReplies * emptyReplySpan.Milliseconds()
	st.last = st.last && it.emptyReplies == 0
	return s.answer(sh, st, "NextShardIterator", sh.iterator(st.next, int(max(it.emptyReplies-1, 0)))), nil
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
