package health

import (
	"errors"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

// RepeatAfter is how long the same trouble stays out of the log.
const RepeatAfter = 30 * time.Second

// logKey says which warnings count as the same.
type logKey struct{ message, stream, shard, action, code string }

func logKeyOf(message string, reason Reason, subject Subject, err error) logKey {
	key := logKey{message: message, stream: subject.Stream}
	if errors.Is(err, model.ErrPossibleGap) || errors.Is(err, model.ErrStalled) || reason == Parked { // too grave to go unnamed
		key.shard = subject.ShardID
	} else if call, ok := errors.AsType[*awscall.Error](err); ok {
		key.action, key.code = call.Action, awscall.Code(err)
	}
	return key
}

// logLimiter lets each kind of warning through once in RepeatAfter.
type logLimiter map[logKey]logged

type logged struct {
	at         time.Time
	suppressed int
}

// admit also returns how many were left out since the last that it admitted.
func (l logLimiter) admit(key logKey, now time.Time) (suppressed int, ok bool) {
	last, seen := l[key]
	if seen && now.Sub(last.at) < RepeatAfter {
		l[key] = logged{last.at, last.suppressed + 1}
		return 0, false
	}
	l[key] = logged{at: now}
	return last.suppressed, true
}

// LogKeys returns the subject as arguments for a logger.
func (s Subject) LogKeys() []any {
	switch {
	case s.ShardID != "":
		return []any{"stream", s.Stream, "shard", s.ShardID, "epoch", s.LeaseEpoch}
	case s.Stream != "":
		return []any{"stream", s.Stream}
	}
	return nil
}
