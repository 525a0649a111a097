package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/positions"
)

// Export reads the positions in the given streams, or in all. It does not call Kinesis.
func (a *App) Export(ctx context.Context, refs []model.StreamRef) ([]positions.Stream, error) {
	stored, err := a.Streams(ctx)
	if err != nil {
		return nil, err
	}
	for _, ref := range refs {
		i := slices.IndexFunc(stored, func(s model.Stream) bool { return s.Name == ref.Name })
		if i < 0 {
			return nil, a.neverRead(ref.Name)
		} else if ref.ARN != "" && ref.ARN != stored[i].ARN {
			return nil, a.otherStream(stored[i].ARN, ref.ARN)
		}
	}
	var leases map[model.LeaseKey]model.Lease
	if err := patiently(ctx, func() error { leases, err = a.Store.Leases(ctx); return err }); err != nil {
		return nil, err
	}
	var streams []positions.Stream
	for _, stream := range stored {
		if len(refs) > 0 && !slices.ContainsFunc(refs, func(ref model.StreamRef) bool { return ref.Name == stream.Name }) {
			continue
		}
		var change model.Change
		err := patiently(ctx, func() (err error) {
			_, change, err = a.unfinished(ctx, stream.Name)
			return err
		})
		if err != nil {
			return nil, err
		}
		if change.Command != "" {
			a.Progress(fmt.Sprintf("`kinlease %s` on stream %q has not completed, so some shards have moved and some have not.", change.Command, stream.Name))
		}
		exported := positions.Stream{Stream: stream}
		for key, lease := range leases {
			if key.StreamID == stream.ID() {
				exported.Leases = append(exported.Leases, lease)
			}
		}
		slices.SortFunc(exported.Leases, func(a, b model.Lease) int { return cmp.Compare(a.ShardID, b.ShardID) })
		streams = append(streams, exported)
	}
	return streams, nil
}
