// Package bridge lets testutil reach what package kinlease does not export.
package bridge

// SetTicket ties a *kinlease.Record to a ledger.Ticket. Package kinlease sets
// it once, as it is initialised.
var SetTicket func(record, ticket any)
