// Package bridge lets testutil and otelmetrics reach what package kinlease does not export.
// Package kinlease sets each variable once, as it is initialised.
package bridge

import (
	"time"

	"github.com/kinlease/kinlease/internal/tally"
)

// SetTicket ties a *kinlease.Record to a ledger.Ticket.
var SetTicket func(record, ticket any)

// Tally returns that of a *kinlease.Consumer.
var Tally func(consumer any) *tally.Tally

// Streams returns the streams that a *kinlease.Consumer reads.
var Streams func(consumer any) []Stream

// Stream is what a Consumer knows of a stream, whether or not it holds any of its shards.
type Stream struct {
	Name      string
	Retention time.Duration // zero until known
	// Behind is the age of the watermark by Kinesis's clock, if HasWatermark.
	Behind       time.Duration
	HasWatermark bool
}
