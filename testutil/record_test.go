package testutil_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/testutil"
)

func TestAReceiptShowsTheFirstAnswer(t *testing.T) {
	first, second := errors.New("first"), errors.New("second")
	for name, c := range map[string]struct {
		answer func(*kinlease.Record)
		acked  bool
		err    error
	}{
		"none":           {answer: func(*kinlease.Record) {}},
		"Ack twice":      {answer: func(r *kinlease.Record) { r.Ack(); r.Ack() }, acked: true},
		"Ack, then Fail": {answer: func(r *kinlease.Record) { r.Ack(); r.Fail(first) }, acked: true},
		"Fail, then Ack": {answer: func(r *kinlease.Record) { r.Fail(first); r.Ack() }, err: first},
		"Fail twice":     {answer: func(r *kinlease.Record) { r.Fail(first); r.Fail(second) }, err: first},
		"Ack of a copy":  {answer: func(r *kinlease.Record) { copied := *r; copied.Ack() }, acked: true},
	} {
		t.Run(name, func(t *testing.T) {
			record := &kinlease.Record{}
			receipt, other := testutil.Track(record), testutil.Track(&kinlease.Record{})
			c.answer(record)
			for range 2 {
				assert.Equal(t, c.acked, receipt.Acked())
				assert.Equal(t, c.err, receipt.Err())
			}
			assert.False(t, other.Acked())
		})
	}
}

func TestFailWithoutAnErrorIsStillAFailure(t *testing.T) {
	record := &kinlease.Record{}
	receipt := testutil.Track(record)
	record.Fail(nil)
	assert.Error(t, receipt.Err())
}

func TestAnswersBeforeTrackDoNothing(t *testing.T) {
	record := &kinlease.Record{}
	record.Ack()
	record.Fail(errors.New("too early"))
	receipt := testutil.Track(record)
	assert.False(t, receipt.Acked())
	assert.NoError(t, receipt.Err())
}

func TestOneOfManyConcurrentAnswersStands(t *testing.T) {
	record := &kinlease.Record{}
	receipt := testutil.Track(record)
	var answers sync.WaitGroup
	for range 10 {
		answers.Go(record.Ack)
		answers.Go(func() { record.Fail(errors.New("failed")) })
	}
	answers.Wait()
	assert.NotEqual(t, receipt.Acked(), receipt.Err() != nil)
}

func isDraining(r *kinlease.Record) bool {
	select {
	case <-kinlease.Draining(r.Context()):
		return true
	default:
		return false
	}
}

func TestADrainLeavesTheContextAndTheAnswer(t *testing.T) {
	acked, failed, other := &kinlease.Record{}, &kinlease.Record{}, &kinlease.Record{}
	ackReceipt, failReceipt := testutil.Track(acked), testutil.Track(failed)
	testutil.Track(other)
	ackReceipt.Drain()
	failReceipt.Drain()
	assert.True(t, isDraining(acked))
	assert.False(t, isDraining(other))
	assert.NoError(t, acked.Context().Err())

	acked.Ack()
	failed.Fail(assert.AnError)
	assert.True(t, ackReceipt.Acked())
	assert.Equal(t, assert.AnError, failReceipt.Err())
}

func TestALossEndsTheContextAndLaterAnswersDoNotCount(t *testing.T) {
	record := &kinlease.Record{}
	receipt := testutil.Track(record)
	receipt.Lose()
	assert.True(t, isDraining(record))
	assert.Equal(t, kinlease.ErrLeaseLost, context.Cause(record.Context()))

	record.Ack()
	record.Fail(assert.AnError)
	assert.False(t, receipt.Acked())
	assert.NoError(t, receipt.Err())
}

func TestAnAnswerBeforeALossStands(t *testing.T) {
	acked, failed := &kinlease.Record{}, &kinlease.Record{}
	ackReceipt, failReceipt := testutil.Track(acked), testutil.Track(failed)
	acked.Ack()
	failed.Fail(assert.AnError)
	ackReceipt.Lose()
	failReceipt.Lose()
	assert.True(t, ackReceipt.Acked())
	assert.Equal(t, assert.AnError, failReceipt.Err())
	assert.Equal(t, kinlease.ErrLeaseLost, context.Cause(acked.Context()))
}
