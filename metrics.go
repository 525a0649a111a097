package kinlease

import (
	"github.com/kinlease/kinlease/internal/bridge"
	"github.com/kinlease/kinlease/internal/tally"
)

// This file gives package otelmetrics what Status and the hooks do not have.

func init() {
	bridge.Tally = func(consumer any) *tally.Tally { return &consumer.(*Consumer).tally }
	bridge.Streams = func(consumer any) []bridge.Stream { return consumer.(*Consumer).measureStreams() }
}

func (c *Consumer) measureStreams() (streams []bridge.Stream) {
	for _, entry := range c.streams.Entries() {
		if entry.Leaving() {
			continue
		}
		stream := bridge.Stream{Name: entry.Ref.Name, Retention: entry.Stream().Retention}
		watermark := c.board.watermarks.likely(stream.Name)
		if !watermark.IsZero() {
			stream.HasWatermark = true
			stream.Behind = max(0, entry.Source.Clock().Now().Sub(watermark))
		}
		streams = append(streams, stream)
	}
	return streams
}
