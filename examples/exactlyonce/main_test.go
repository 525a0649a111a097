package main

import (
	"log"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
)

func TestTheBalanceIsRightThroughACrashAndAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(log.New(&out, "", 0)))
		assert.Equal(t, `A reads                    deposited 1000, balance 1000, repeats ignored   0, fenced 0
A crashes, B takes over    deposited 1000, balance 1000, repeats ignored 100, fenced 0
B freezes, C takes over    deposited 2000, balance 2000, repeats ignored 200, fenced 0
B wakes and writes         deposited 2000, balance 2000, repeats ignored 200, fenced 1
`, out.String())
	})
}

func TestAnOldOwnerIsFencedBeforeTheNewOneHasWritten(t *testing.T) {
	s := newSink()
	require.NoError(t, s.fence(t.Context(), kinlease.Event{Shard: kinlease.Shard{LeaseEpoch: 2}}))
	require.NoError(t, s.fence(t.Context(), kinlease.Event{Shard: kinlease.Shard{LeaseEpoch: 1}}))
	assert.ErrorIs(t, s.apply(t.Context(), &kinlease.Record{Data: []byte("5"), SequenceNumber: "1", LeaseEpoch: 1}), kinlease.ErrLeaseLost)
	assert.Zero(t, s.read().balance)
}

func TestPositionsCompareAsNumbersWithinOneStream(t *testing.T) {
	s := newSink()
	for _, r := range []*kinlease.Record{
		{Data: []byte("1"), SequenceNumber: "9"},
		{Data: []byte("2"), SequenceNumber: "10"},
		{Data: []byte("4"), SequenceNumber: "10", SubSequenceNumber: 1},
		{Data: []byte("100"), SequenceNumber: "10"},
		{Data: []byte("8"), SequenceNumber: "1", StreamID: "recreated"},
	} {
		require.NoError(t, s.apply(t.Context(), r))
	}
	assert.Equal(t, totals{balance: 15, applied: 4, repeats: 1}, s.read())
}
