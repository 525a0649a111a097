package operate

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// A reset keeps a row in the clients table, its seat. The row's beat tells a
// second operator whether the reset is under way or was interrupted.

// seatMaxAge is how long a reset that was killed keeps the next one waiting.
const seatMaxAge = 10 * time.Second

const seatPrefix = "kinlease "

var errUnseated = errors.New("this process has stood still for so long that another operator may have taken over: " +
	"if `kinlease status` says that the command has not completed, run the same command again")

// isSeat reports whether a row is that of a command, not of a Consumer.
func isSeat(c model.Client) bool {
	return c.Leaving && len(c.Streams) == 0 && strings.HasPrefix(c.Name, seatPrefix)
}

// whileSeated runs work with the id of a row that beats. If that row is evicted, the work's context ends.
func (a *App) whileSeated(ctx context.Context, verb string, work func(ctx context.Context, id string) error) error {
	// As one that is leaving, it is given no shard by a leader of any release.
	self := model.Client{
		ID: strings.ToLower(rand.Text()[:16]), Name: seatPrefix + verb, MaxAge: seatMaxAge, CheckEvery: time.Second,
		ClientState: model.ClientState{Leaving: true},
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = a.Store.Leave(ctx, self.ID) // a row left behind is evicted
	}()
	err := patiently(ctx, func() error { return a.Store.Register(ctx, self) })
	if err != nil {
		return err
	}
	seated, unseat := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer unseat(nil)
	beating.Go(func() {
		for retry.Sleep(seated, seatMaxAge/4) == nil {
			err := a.Store.Heartbeat(seated, self.ID, self.ClientState, seatMaxAge/4)
			if errors.Is(err, model.ErrEvicted) {
				unseat(errUnseated)
			}
		}
	})

	err = work(seated, self.ID)
	if err != nil && errors.Is(context.Cause(seated), errUnseated) {
		return errUnseated
	}
	return err
}

// isAbandoned reports whether the process that began a reset is gone, and has left the reset unfinished.
// It watches the process's seat until that is known.
func (w *fleetWatch) isAbandoned(ctx context.Context, stream string, reset model.Change) (abandoned bool, err error) {
	err = w.until(ctx, func() (waitsFor string, err error) {
		if w.pauses.Streams[stream].Reset().Change.Operator != reset.Operator {
			return "", nil
		}
		seat, present := w.client(reset.Operator)
		switch {
		case !present:
			abandoned = true
		case w.life[seat.ID] == Silent:
			abandoned, err = w.evict(ctx, seat)
		case w.life[seat.ID] == Unknown:
			waitsFor = w.silence(seat)
		}
		return waitsFor, err
	})
	return abandoned, err
}
