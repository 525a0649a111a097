//go:build linux

package worker

import (
	"context"

	"github.com/kinlease/kinlease"
)

func init() {
	pull = func(ctx context.Context, c *kinlease.Consumer, handle func(string, []byte)) error {
		reader, err := c.Start(ctx)
		if err != nil {
			return err
		}
		for r, err := range reader.All(ctx) {
			if err != nil {
				return err
			}
			handle(r.ShardID, r.Data)
			r.Ack()
		}
		return reader.Close(ctx)
	}
	newerOptions = func(w workload) []kinlease.Option {
		if w.MaxScan == 0 {
			return nil
		}
		return []kinlease.Option{kinlease.WithMaxScanInterval(w.MaxScan)}
	}
}
