package health

import (
	"time"

	"github.com/kinlease/kinlease/internal/retry"
)

// Refusal decides how long a client that has failed at a job asks not to be given
// it. Without the job it cannot be sure that the fault is over, so it asks for the
// longer, the more often it has failed again. It reads no clock.
type Refusal struct {
	failing bool
	until   time.Time
	backoff retry.Backoff // zero before the first failure has ended
}

// Refuses takes whether the client is failing now, and whether it has done the job since it last was.
func (r *Refusal) Refuses(failing, succeeded bool, now time.Time) bool {
	switch ended := r.failing && !failing; {
	case succeeded && !failing:
		*r = Refusal{}
	case ended && r.backoff.Min == 0:
		r.backoff = retry.Backoff{Min: time.Minute, Max: 10 * time.Minute}
	case ended:
		r.until = now.Add(r.backoff.Next())
	}
	r.failing = failing
	return failing || now.Before(r.until)
}
