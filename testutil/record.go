package testutil

import (
	"context"
	"math"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/bridge"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// Receipt shows how a Record was answered. It is safe for concurrent use.
type Receipt struct {
	ledger *ledger.Ledger[*kinlease.Record]
}

// Track makes r's Ack and Fail count as they do under
// [kinlease.WithManualCheckpointing], so that a handler can be tested without a
// Consumer. Call it on a Record literal, before the handler sees it.
func Track(r *kinlease.Record) *Receipt {
	ctx := context.Background()
	l := ledger.New(ledger.Config[*kinlease.Record]{Context: ctx, Drain: ctx, Manual: true, Timeout: math.MaxInt64}, model.Checkpoint{})
	ticket := l.Add(&source.Record{}, r)
	l.Start([]ledger.Ticket[*kinlease.Record]{ticket}, 0, false)
	bridge.SetTicket(r, ticket)
	return &Receipt{l}
}

// Acked reports whether the record's first answer was Ack.
func (r *Receipt) Acked() bool { return !r.ledger.Progress().Outstanding }

// Err returns the error of the record's first answer, if that was Fail.
func (r *Receipt) Err() error {
	failure, _ := r.ledger.NextFailure()
	return failure.Err
}
