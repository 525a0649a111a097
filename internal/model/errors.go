package model

import (
	"errors"
	"strings"
)

// Package kinlease exports and documents these.
var (
	ErrLeaseLost    = errors.New("kinlease: the shard's lease was lost")
	ErrShardEnded   = errors.New("kinlease: the shard has ended")
	ErrPossibleGap  = errors.New("kinlease: records may have been missed")
	ErrDrainTimeout = errors.New("kinlease: the drain timed out")
	ErrAckTimeout   = errors.New("kinlease: the record was not acknowledged in time")
	ErrStalled      = errors.New("kinlease: stalled")
	ErrOutage       = errors.New("kinlease: the outage limit was passed")
)

// ErrNoRoom is why the plan gives a shard to nobody.
var ErrNoRoom = errors.New("no client has room")

// What a store may answer.
var (
	// ErrFenced means that a lease is no longer as its writer knew it.
	ErrFenced = errors.New("the lease has changed hands")
	// ErrEvicted means that a client's row is gone.
	ErrEvicted = errors.New("the client's row was removed from the clients table")
	// ErrPlanChanged means that somebody else wrote the plan first.
	ErrPlanChanged = errors.New("the plan was changed by another leader")
	// ErrPausesChanged means that another operator wrote the pauses first.
	ErrPausesChanged = errors.New("the pauses were changed by another operator")
	// ErrIncompatible marks stored state that no retry can make usable.
	ErrIncompatible = errors.New("incompatible table")
)

// Shorten makes an error's text fit for a row: valid UTF-8, of at most so many bytes.
func Shorten(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "?")
}
