package operate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

// Resume ends the operators' pauses of some shards or, with none, all of the stream's. It returns how
// many there were. For a whole stream it does not call Kinesis, since the stream may be gone.
func (a *App) Resume(ctx context.Context, s *Stream, shards []string) (ended int, err error) {
	pauses, err := a.readPauses(ctx)
	if err != nil {
		return 0, err
	}
	stored := pauses.Streams[s.Name]
	_, err = a.storedStream(ctx, s.StreamRef)
	rowIsLost := errors.Is(err, errNeverRead) && len(stored.Pauses) > 0
	if err != nil && !rowIsLost {
		return 0, err
	}
	chosen, err := a.chooseResumed(ctx, s, stored, shards)
	if err != nil {
		return 0, err
	}
	ended, err = a.endPauses(ctx, s.Name, func(shardID string) bool { return len(shards) == 0 || chosen[shardID] })
	if err != nil {
		return 0, err
	}

	reset := stored.Reset()
	holds := model.NewHolds([]model.Pause{reset}, s.shards)
	concerned := len(shards) == 0
	for id := range chosen {
		concerned = concerned || holds.Has(id)
	}
	if !reset.ByReset() || reset.Lapses || !concerned {
		return ended, nil
	}
	abandoned, err := a.watchFleet().isAbandoned(ctx, s.Name, reset.Change)
	if abandoned {
		err = fmt.Errorf("the operators' pauses have ended, but `kinlease %s` on stream %q was interrupted, and "+
			"its own pause lasts until you run it again, or `kinlease reset --abandon`", reset.Change.Command, s.Name)
	}
	return ended, err
}

// chooseResumed resolves shard ids or numbers, and refuses a shard that another pause would go on holding up.
func (a *App) chooseResumed(ctx context.Context, s *Stream, stored model.StreamPauses,
	names []string,
) (map[string]bool, error) {
	if len(names) == 0 {
		return nil, nil
	}
	err := a.refresh(ctx, s)
	if err != nil {
		return nil, err
	}
	paused := operatorsPauses(stored)
	chosen := map[string]bool{}
	for _, name := range names {
		id := typed.Shard(name)
		if id == wholeStream || !paused[id] { // a paused shard may have expired since
			_, err = s.choose([]string{name})
		}
		if err != nil {
			return nil, err
		}
		chosen[id] = true
	}

	others := slices.DeleteFunc(stored.InForce(s.identity.ID()), func(pause model.Pause) bool {
		return pause.ByReset() || chosen[subject(pause)]
	})
	if slices.ContainsFunc(others, model.Pause.Whole) {
		return nil, fmt.Errorf("all of stream %q is paused, so one shard cannot be resumed: "+
			"resume the stream, by naming no shard", s.Name)
	}
	holds := model.NewHolds(others, s.shards)
	for _, name := range names {
		id := typed.Shard(name)
		pause, held := holds.On(id)
		if held {
			return nil, fmt.Errorf("%s is held up by the pause of its ancestor %s, so nothing was resumed: "+
				"resume that shard too", id, subject(pause))
		}
	}
	return chosen, nil
}
