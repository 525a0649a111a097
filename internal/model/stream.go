package model

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// StreamRef is a stream as the user named it.
type StreamRef struct {
	Name        string
	ARN, Region string // empty if only the name was given
}

var refPattern = regexp.MustCompile(`^(arn:aws[a-z-]*:kinesis:([a-z0-9-]+):\d+:stream/)?([a-zA-Z0-9_.-]{1,128})$`)

// ParseStreamRef accepts a stream's name or ARN.
func ParseStreamRef(nameOrARN string) (StreamRef, error) {
	parts := refPattern.FindStringSubmatch(nameOrARN)
	switch {
	case parts == nil:
		return StreamRef{}, fmt.Errorf("%q is neither a stream name (1 to 128 of a-z A-Z 0-9 _ . -) "+
			"nor a stream ARN (arn:aws:kinesis:REGION:ACCOUNT:stream/NAME)", nameOrARN)
	case parts[1] == "":
		return StreamRef{Name: nameOrARN}, nil
	}
	return StreamRef{Name: parts[3], ARN: nameOrARN, Region: parts[2]}, nil
}

// String returns what was parsed.
func (r StreamRef) String() string { return cmp.Or(r.ARN, r.Name) }

// StreamName returns the name in a stream's name or ARN.
func StreamName(nameOrARN string) string { return nameOrARN[strings.LastIndexByte(nameOrARN, '/')+1:] }

// Stream is a stream's identity, and where the application starts reading it.
type Stream struct {
	Name, ARN string
	Created   time.Time
	Retention time.Duration
	// Start is where shards without a checkpoint begin; zero is the oldest record.
	Start time.Time
	// Began is when the application first met the stream; zero if that was not recorded.
	Began time.Time
}

// ID tells a stream from an earlier one of the same name, which had the same ARN and shard ids.
func (s Stream) ID() string { return s.ARN + "@" + strconv.FormatInt(s.Created.UnixMilli(), 10) }

// Replaces reports whether streamID is the ID of an earlier stream of this name.
func (s Stream) Replaces(streamID string) bool {
	arn, millis, _ := strings.Cut(streamID, "@")
	created, err := strconv.ParseInt(millis, 10, 64)
	return err == nil && arn == s.ARN && created < s.Created.UnixMilli()
}

// Shard is a shard as Kinesis lists it.
type Shard struct {
	ID      string
	Parents []string
	// FirstKey and LastKey bound its hash keys, as decimals.
	FirstKey, LastKey string
	// FirstSequence and LastSequence bound its sequence numbers. The last is
	// empty while the shard is open.
	FirstSequence, LastSequence string
}

// Described reports whether more is known of the shard than its ID, which takes a listing that has it.
func (s Shard) Described() bool { return s.FirstKey != "" }

// Spans reports whether a sequence number lies within the shard's, as far as those are known.
func (s Shard) Spans(sequence string) bool {
	return CompareSequences(sequence, s.FirstSequence) >= 0 && (s.LastSequence == "" || CompareSequences(sequence, s.LastSequence) <= 0)
}
