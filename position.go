package kinlease

import "time"

// Position is a place in a stream, for [WithStartPosition] and [WithStopPosition].
// The zero value is [Oldest].
type Position struct {
	kind positionKind
	time time.Time
}

type positionKind int

const (
	oldest positionKind = iota
	latest
	atTime
)

// Oldest is the oldest record that the stream retains.
func Oldest() Position { return Position{} }

// Latest is the moment at which Run is called, by Kinesis's clock. That clock is
// known to the second, so a start may include records up to a second older.
func Latest() Position { return Position{kind: latest} }

// AtTime is just before the first record that arrived at t or later.
func AtTime(t time.Time) Position { return Position{kind: atTime, time: t.Round(0)} }
