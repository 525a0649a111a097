package health

import (
	"errors"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
)

// Reason says why an event happened. Package kinlease exports and documents the values.
type Reason string

// The reasons.
const (
	HandedOver   Reason = "handed_over"
	ShardEnded   Reason = "shard_ended"
	Lost         Reason = "lost"
	DrainTimeout Reason = "drain_timeout"
	Declined     Reason = "declined"
	Parked       Reason = "parked"
	Paused       Reason = "paused"
	Retried      Reason = "retried"
	Skipped      Reason = "skipped"
	Stalled      Reason = "stalled"
	PossibleGap  Reason = "possible_gap"
	NoRoom       Reason = "no_room"
	Throttled    Reason = "throttled"
	Denied       Reason = "denied"
	Missing      Reason = "missing"
	AWS          Reason = "aws"
	Other        Reason = "other"
)

// ReasonOf is for the library's own errors. The application's might wrap anything.
func ReasonOf(err error) Reason {
	call, isCall := errors.AsType[*awscall.Error](err)
	switch {
	case errors.Is(err, model.ErrPossibleGap):
		return PossibleGap
	case errors.Is(err, model.ErrDrainTimeout):
		return DrainTimeout
	case errors.Is(err, model.ErrLeaseLost):
		return Lost
	case errors.Is(err, model.ErrNoRoom):
		return NoRoom
	case !isCall:
		return Other
	case call.Kind == awscall.Throttled:
		return Throttled
	case call.Kind == awscall.Denied, call.Kind == awscall.Credentials:
		return Denied
	case call.Kind == awscall.Missing:
		return Missing
	}
	return AWS
}
