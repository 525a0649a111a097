package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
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
	// ExpiredBefore is how far an earlier, shorter retention may have trimmed the stream.
	ExpiredBefore time.Time
	// Mark is what [Shard.Mark] gave for the stream's first listed shard; empty if unknown.
	Mark string

	// Start is where shards without a checkpoint begin; zero is the oldest record.
	Start time.Time
	// FirstStart is Start as the application's first run set it. An earlier
	// release did not store it, and then FirstStartGuessed says that it is a copy of Start.
	FirstStart        time.Time
	FirstStartGuessed bool
	// Began is when the application first met the stream, and OldestAtBegin how
	// far back the records reached then. Both are zero if that was not recorded.
	Began, OldestAtBegin time.Time

	// AskedStart is the AtTime of the run that the positions belong to; zero if it had none.
	AskedStart time.Time
	// WasReset says that the whole stream was reset, to ResetTo, and no backfill has run since.
	WasReset bool
	ResetTo  time.Time
}

// BegunAt returns the stream as an application that meets it now records it.
func (s Stream) BegunAt(start, now time.Time) Stream {
	s.Start = start
	s.FirstStart = start
	s.Began = now
	s.OldestAtBegin = now.Add(-s.Retention)
	return s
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

// Mark tells the shard from the one of the same ID in a stream that was deleted and
// created again, since their sequence numbers differ. It is empty if that cannot be told.
func (s Shard) Mark() string {
	if s.FirstSequence == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(s.ID + " " + s.FirstSequence))
	return hex.EncodeToString(sum[:6])
}

// Spans reports whether a sequence number lies within the shard's, as far as those are known.
func (s Shard) Spans(sequence string) bool {
	return CompareSequences(sequence, s.FirstSequence) >= 0 && (s.LastSequence == "" || CompareSequences(sequence, s.LastSequence) <= 0)
}
