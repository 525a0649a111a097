package fetch

import (
	"context"

	"github.com/kinlease/kinlease/internal/awscall"
)

const probeAttempts = 3

// Probe repeats a probe that fails in passing. Probes are far apart, so the
// first attempt of each may meet an idle connection that was dropped.
func Probe(ctx context.Context, shardID string, once func(context.Context, string) error) (err error) {
	for range probeAttempts {
		err = once(ctx, shardID)
		if err == nil || awscall.KindOf(err) != awscall.Transient || ctx.Err() != nil {
			break
		}
	}
	return err
}
