package operate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

// seatMaxAge is how long a command that was killed keeps clients waiting.
const seatMaxAge = 10 * time.Second

const seatPrefix = "kinlease "

// isSeat reports whether a row is that of a command, not of a Consumer.
func isSeat(c model.Client) bool {
	return c.Leaving && len(c.Streams) == 0 && strings.HasPrefix(c.Name, seatPrefix)
}

// asLeader runs work while the command is the fleet's only member and its
// leader, under an empty plan. A client that starts or wakes meanwhile joins as
// a follower and is given nothing; a second command finds a live client. Should
// the seat be lost, the epochs in the leases still keep the writes safe.
func (a *App) asLeader(ctx context.Context, verb string, silent []model.Client, work func(context.Context) error) error {
	if err := a.evict(ctx, silent, a.stillLive); err != nil {
		return err
	}
	// As one that is leaving, it would be given no shard by any other leader.
	self := model.Client{
		ID: strings.ToLower(rand.Text()[:16]), Name: seatPrefix + verb, MaxAge: seatMaxAge, CheckEvery: time.Second,
		ClientState: model.ClientState{Leaving: true},
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_ = a.Store.Leave(ctx, self.ID) // a row left behind is evicted
	}()
	if err := patiently(ctx, func() error { return a.Store.Register(ctx, self) }); err != nil {
		return err
	}
	seated, unseat := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer unseat(nil)
	beating.Go(func() {
		for retry.Sleep(seated, seatMaxAge/4) == nil {
			if err := a.Store.Heartbeat(seated, self.ID, self.ClientState, seatMaxAge/4); errors.Is(err, model.ErrEvicted) {
				unseat(errors.New("a client took over after this command had stalled"))
			}
		}
	})

	err := patiently(seated, func() error { return a.takeSeat(seated, self.ID) })
	if err == nil {
		err = work(seated)
	}
	if err != nil && seated.Err() != nil {
		return context.Cause(seated)
	}
	return err
}

// takeSeat also empties the plan, whose readable shards and read_until are
// about to be untrue. The next leader makes them afresh from the leases.
func (a *App) takeSeat(ctx context.Context, id string) error {
	seat, clients, err := a.Store.Fleet(ctx)
	if err != nil {
		return err
	}
	last, err := a.Store.Plan(ctx)
	if err != nil {
		return err
	}
	if seat.Holder != id {
		if i := slices.IndexFunc(clients, func(c model.Client) bool { return c.ID != id }); i >= 0 {
			return a.stillLive(clients[i].Name)
		}
		if seat, err = a.Store.Elect(ctx, id, seat, last.Term); err != nil {
			return err
		} else if seat.Holder != id {
			return a.stillLive(seat.Holder)
		}
	}
	empty := model.Plan{Version: max(last.Version, seat.PlanVersion) + 1, Term: seat.Term}
	if err := a.Store.WritePlan(ctx, empty, last.Version); errors.Is(err, model.ErrPlanChanged) {
		return fmt.Errorf("%w, so no position was changed: run the command again", err)
	} else if err != nil {
		return err
	}
	return a.Store.Announce(ctx, seat, model.Leader{PlanVersion: empty.Version})
}
