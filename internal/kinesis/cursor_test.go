package kinesis

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/kinesis/kpl"
	"github.com/kinlease/kinlease/internal/kinesis/reply"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

const day = 24 * time.Hour

var now = time.Date(2026, 1, 10, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) time.Time { return now.Add(-d) }

func checkpoint(sequence string, age time.Duration) model.Checkpoint {
	return model.Checkpoint{Sequence: sequence, Arrival: ago(age)}
}

// record has its sequence number as its data.
func record(sequence string, age time.Duration) types.Record {
	return types.Record{SequenceNumber: &sequence, Data: []byte(sequence), ApproximateArrivalTimestamp: new(ago(age))}
}

// replyOf returns a reply of a shard that goes on.
func replyOf(lag time.Duration, records ...types.Record) reply.Reply {
	return reply.Reply{Records: reply.AppendSDK(nil, records), NextIterator: "next", HasLag: true, MillisBehind: lag.Milliseconds()}
}

func lastReplyOf(records ...types.Record) reply.Reply {
	return reply.Reply{Records: reply.AppendSDK(nil, records), HasLag: true, HasChildren: true}
}

func dataOf(page *source.Page) (data []string) {
	for r := range page.Records {
		data = append(data, string(r.Data))
	}
	return data
}

func TestWhereReadingResumes(t *testing.T) {
	partial := model.Checkpoint{Sequence: "5", Partial: true, Arrival: now}
	for name, c := range map[string]struct {
		cursor cursor
		want   types.StartingPosition
	}{
		"nothing known":             {cursor{}, fromOldest},
		"a start time":              {cursor{start: ago(time.Hour)}, atTime(ago(time.Hour))},
		"a start in the future":     {cursor{start: now.Add(time.Hour)}, atTime(now)},
		"a checkpoint":              {cursor{start: ago(time.Hour), checkpoint: checkpoint("5", 0)}, afterSequence("5")},
		"inside an aggregate":       {cursor{checkpoint: partial, continuation: "7"}, atSequence("5")},
		"a continuation":            {cursor{checkpoint: checkpoint("5", 2*day), continuation: "7"}, atSequence("7")},
		"an expired checkpoint":     {cursor{checkpoint: checkpoint("5", 2*day)}, fromOldest},
		"rejected once":             {cursor{checkpoint: checkpoint("5", 0), rejections: 1}, afterSequence("5")},
		"rejected twice":            {cursor{checkpoint: checkpoint("5", 0), rejections: 2}, fromOldest},
		"read until is no position": {cursor{checkpoint: checkpoint("5", time.Hour), readUntil: now}, afterSequence("5")},
	} {
		c.cursor.retention = day
		assert.Equal(t, c.want, c.cursor.open(now), name)
	}
}

func TestWhatAPageHolds(t *testing.T) {
	three := []types.Record{record("9", 3*time.Minute), record("10", 2*time.Minute), record("11", time.Minute)}
	aggregate := record("10", 0)
	aggregate.Data = kpl.Pack([]kpl.Record{{Key: "k", Data: []byte("a")}, {Key: "k", Data: []byte("b")}})
	inside := model.Checkpoint{Sequence: "10", Partial: true, Arrival: now}
	for name, c := range map[string]struct {
		cursor         cursor
		reply          reply.Reply
		want           []string
		ended, stopped bool
	}{
		"everything":               {reply: replyOf(0, three...), want: []string{"9", "10", "11"}},
		"after the checkpoint":     {cursor: cursor{checkpoint: checkpoint("10", 0)}, reply: replyOf(0, three...), want: []string{"11"}},
		"from the start time":      {cursor: cursor{start: ago(2 * time.Minute), early: true}, reply: replyOf(0, three...), want: []string{"10", "11"}},
		"the rest of an aggregate": {cursor: cursor{checkpoint: inside, unpack: true}, reply: replyOf(0, aggregate), want: []string{"b"}},
		"an aggregate, whole":      {cursor: cursor{checkpoint: inside}, reply: replyOf(0, aggregate), want: []string{string(aggregate.Data)}},
		"the end":                  {reply: lastReplyOf(three[0]), want: []string{"9"}, ended: true},
		"a stop before the end":    {cursor: cursor{stop: ago(2 * time.Minute)}, reply: lastReplyOf(three...), want: []string{"9"}, stopped: true},
		"the end before a stop":    {cursor: cursor{stop: ago(time.Hour)}, reply: lastReplyOf(), ended: true},
		"empty and behind":         {cursor: cursor{stop: ago(time.Hour)}, reply: replyOf(time.Minute)},
	} {
		c.cursor.open(now)
		page, err := c.cursor.advance(c.reply, now, now)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, dataOf(page), name)
		assert.Equal(t, []bool{c.ended, c.stopped}, []bool{page.Ended, page.Stopped}, name)
	}
}

func TestWhichPositionsAreAGap(t *testing.T) {
	for name, c := range map[string]struct {
		cursor cursor
		want   *source.GapError
	}{
		"a recent checkpoint":   {cursor{checkpoint: checkpoint("5", time.Hour)}, nil},
		"an expired checkpoint": {cursor{checkpoint: checkpoint("5", 2*day)}, &source.GapError{Since: ago(2 * day)}},
		"idle, and noted":       {cursor{checkpoint: checkpoint("5", 2*day), readUntil: ago(time.Hour)}, nil},
		"an expired note":       {cursor{readUntil: ago(2 * day)}, &source.GapError{Since: ago(2 * day)}},
	} {
		c.cursor.retention = day
		c.cursor.open(now)
		assert.Equal(t, c.want, c.cursor.takeGap(), name)
		c.cursor.open(now.Add(time.Minute))
		assert.Nil(t, c.cursor.takeGap(), "%s, again", name)
	}
}
