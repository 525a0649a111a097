package streams

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"
)

const labelLayout = "2006-01-02T15:04:05.000"

type stream struct {
	table, label, view string
	keySchema          json.RawMessage
	created            time.Time
	disabled           time.Time // zero while the stream is on
	shards             []*shard  // oldest first
	open               []*shard  // by hash
	byID               map[string]*shard
	describes          quota
}

func (st *stream) arn() string { return tableARNPrefix + st.table + "/stream/" + st.label }

// Enable gives a table a new stream of one shard. keySchema is the table's, as JSON.
func (s *Service) Enable(table, view string, keySchema []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	created := s.clock().Truncate(time.Millisecond)
	last, err := s.latest(table)
	if err == nil && !created.After(last.created) { // labels must differ
		created = last.created.Add(time.Millisecond)
	}
	st := &stream{
		table: table, label: created.UTC().Format(labelLayout), view: view, keySchema: keySchema,
		created: created, byID: map[string]*shard{},
	}
	st.open = []*shard{s.addShard(st, "", 0, math.MaxUint64)}
	s.streams = append(s.streams, st)
}

// Disable closes the shards of a table's stream, and gives them no children.
func (s *Service) Disable(table string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.enabled(table)
	if err != nil {
		return
	}
	st.disabled = s.clock()
	for _, sh := range st.open {
		s.closeShard(sh)
	}
	st.open = nil
}

// Latest returns what DescribeTable says of a table's stream. Both are empty if it names none.
func (s *Service) Latest(table string) (arn, label string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.latest(table)
	if err != nil || s.opts.ForgetsStream && !st.disabled.IsZero() {
		return "", ""
	}
	return st.arn(), st.label
}

func (s *Service) latest(table string) (*stream, error) {
	for _, st := range slices.Backward(s.streams) {
		if st.table == table {
			return st, nil
		}
	}
	return nil, refuse(codeNotFound, "table %q has no stream: make it with a StreamSpecification", table)
}

func (s *Service) enabled(table string) (*stream, error) {
	st, err := s.latest(table)
	if err == nil && !st.disabled.IsZero() {
		return nil, refuse(codeValidation, "the stream of table %q is turned off", table)
	}
	return st, err
}

func (s *Service) hasExpired(closed time.Time) bool {
	return !closed.IsZero() && s.clock().Sub(closed) >= Retention+s.opts.TrimDelay
}

func (s *Service) streamByARN(arn string) (*stream, error) {
	for _, st := range s.streams {
		if st.arn() == arn && !s.hasExpired(st.disabled) {
			return st, nil
		}
	}
	return nil, refuse(codeNotFound, "Requested resource not found: Stream: %s not found", arn)
}

// Partition replaces the one shard of a new stream with n that have no parent.
func (s *Service) Partition(table string, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.enabled(table)
	if err != nil {
		return err
	}
	if n < 1 || len(st.shards) > 1 || len(st.shards[0].records) > 0 {
		return refuse(codeValidation, "only an unused stream can be partitioned, into one shard or more")
	}
	st.shards, st.open, st.byID = nil, nil, map[string]*shard{}
	width := math.MaxUint64 / uint64(n)
	for i := range uint64(n) {
		st.open = append(st.open, s.addShard(st, "", i*width, (i+1)*width-1))
	}
	st.open[n-1].lastHash = math.MaxUint64
	return nil
}

// Roll closes a shard and returns the one that takes its items.
func (s *Service) Roll(table, shardID string) (child string, err error) {
	children, err := s.succeed(table, shardID, false)
	return children[0], err
}

// Split closes a shard and returns the two that take its items.
func (s *Service) Split(table, shardID string) (children [2]string, err error) {
	return s.succeed(table, shardID, true)
}

func (s *Service) succeed(table, shardID string, split bool) (ids [2]string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.enabled(table)
	if err != nil {
		return ids, err
	}
	at := slices.IndexFunc(st.open, func(sh *shard) bool { return sh.id == shardID })
	if at < 0 {
		return ids, refuse(codeNotFound, "the stream of table %q has no open shard %q", table, shardID)
	}
	parent := st.open[at]
	s.closeShard(parent)
	children := []*shard{s.addShard(st, shardID, parent.firstHash, parent.lastHash)}
	if split {
		middle := parent.firstHash + (parent.lastHash-parent.firstHash)/2
		children[0].lastHash = middle
		children = append(children, s.addShard(st, shardID, middle+1, parent.lastHash))
		children[1].secondChild = true
	}
	st.open = slices.Replace(st.open, at, at+1, children...)
	for i, child := range children {
		ids[i] = child.id
	}
	return ids, nil
}

// Change is one write to an item. Keys and the images are JSON objects of attribute values.
type Change struct {
	// Partition is the value of the partition key, which chooses the shard.
	Partition string
	// Old is nil for an insertion, and New for a removal.
	Keys, Old, New []byte
	Size           int
	// Expired means that the item's time to live removed it.
	Expired bool
}

// Append adds a change to a table's stream. It fails if the stream is turned off.
func (s *Service) Append(table string, change Change) (shardID, sequence string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.enabled(table)
	if err != nil {
		return "", "", err
	}
	sum := sha256.Sum256([]byte(change.Partition))
	hash := binary.BigEndian.Uint64(sum[:])
	sh := st.open[slices.IndexFunc(st.open, func(sh *shard) bool { return hash <= sh.lastHash })]
	r := record{sequence: s.nextSequence(sh), made: s.clock(), size: change.Size}
	r.encoded = s.encodeRecord(st, sh, r, change)
	sh.records = append(sh.records, r)
	return sh.id, s.sequenceText(r.sequence), nil
}

func (s *Service) encodeRecord(st *stream, sh *shard, r record, change Change) []byte {
	name := "MODIFY"
	if change.Old == nil {
		name = "INSERT"
	} else if change.New == nil {
		name = "REMOVE"
	}
	seconds := float64(r.made.Unix())
	if s.opts.FractionalTimes {
		seconds = float64(r.made.UnixMilli()) / 1000
	}
	id := sha256.Sum256(fmt.Append(nil, sh.id, r.sequence))
	out := fmt.Appendf(nil, `{"awsRegion":"us-east-1","dynamodb":{"ApproximateCreationDateTime":%.12E,"Keys":%s`,
		seconds, change.Keys)
	if change.New != nil && (st.view == "NEW_IMAGE" || st.view == "NEW_AND_OLD_IMAGES") {
		out = fmt.Appendf(out, `,"NewImage":%s`, change.New)
	}
	if change.Old != nil && (st.view == "OLD_IMAGE" || st.view == "NEW_AND_OLD_IMAGES") {
		out = fmt.Appendf(out, `,"OldImage":%s`, change.Old)
	}
	out = fmt.Appendf(out, `,"SequenceNumber":%q,"SizeBytes":%d,"StreamViewType":%q}`,
		s.sequenceText(r.sequence), change.Size, st.view)
	out = fmt.Appendf(out, `,"eventID":"%x","eventName":%q,"eventSource":"aws:dynamodb","eventVersion":"1.1"`,
		id[:16], name)
	if change.Expired {
		out = append(out, `,"userIdentity":{"PrincipalId":"dynamodb.amazonaws.com","Type":"Service"}`...)
	}
	return append(out, '}')
}

// Trim drops all the records that a shard holds, however young they are.
func (s *Service) Trim(table, shardID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	st, err := s.latest(table)
	if err != nil {
		return err
	}
	sh, err := s.shardToRead(st, shardID)
	if err == nil {
		sh.drop(len(sh.records))
	}
	return err
}
