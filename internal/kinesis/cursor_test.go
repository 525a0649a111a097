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
	"github.com/kinlease/kinlease/internal/position"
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

// cursorAt returns an opened cursor, on a stream that keeps records for a day.
func cursorAt(spec source.ReadSpec) *cursor {
	c := newCursor(spec)
	c.hints.Retention.Period = day
	c.open(now)
	return c
}

// after returns the spec of a reader that resumes after a checkpoint.
func after(c model.Checkpoint) source.ReadSpec { return from(model.Place{Checkpoint: c}) }

func from(p model.Place) source.ReadSpec { return source.ReadSpec{Account: position.Account{Place: p}} }

func owed(since time.Time) source.ReadSpec {
	return source.ReadSpec{Account: position.Account{Floor: since}}
}

var justNow = arrival{madeAfter: now, now: now}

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
		"nothing known":            {cursor{}, fromOldest},
		"a start time":             {cursor{start: ago(time.Hour)}, atTime(ago(time.Hour))},
		"a start in the future":    {cursor{start: now.Add(time.Hour)}, atTime(now)},
		"a checkpoint":             {cursor{start: ago(time.Hour), checkpoint: checkpoint("5", 0)}, afterSequence("5")},
		"inside an aggregate":      {cursor{checkpoint: partial, continuation: "7"}, atSequence("5")},
		"a continuation":           {cursor{checkpoint: checkpoint("5", 2*day), continuation: "7"}, atSequence("7")},
		"an expired checkpoint":    {cursor{checkpoint: checkpoint("5", 2*day)}, fromOldest},
		"rejected once":            {cursor{checkpoint: checkpoint("5", 0), rejections: 1}, afterSequence("5")},
		"rejected twice":           {cursor{checkpoint: checkpoint("5", 0), rejections: 2}, fromOldest},
		"a resume point":           {cursor{checkpoint: checkpoint("5", 2*day), resumeAt: ago(time.Hour)}, atTime(ago(time.Hour))},
		"a resume point alone":     {cursor{start: ago(day), resumeAt: ago(time.Hour)}, atTime(ago(time.Hour))},
		"a rejected resume point":  {cursor{checkpoint: checkpoint("5", 9*time.Hour), resumeAt: ago(time.Hour), rejections: 1}, afterSequence("5")},
		"a rejected time":          {cursor{start: now, rejections: 1}, atTime(ago(earlierBy[1]))},
		"a time rejected for good": {cursor{start: now, rejections: 3}, fromOldest},
		"an undated checkpoint":    {cursor{checkpoint: model.Checkpoint{Sequence: "5"}}, atSequence("5")},
	} {
		c.cursor.hints.Retention.Period = day
		c.cursor.gaps.owedSince = c.cursor.checkpoint.Arrival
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
		page, _, err := c.cursor.advance(c.reply, justNow)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, dataOf(page), name)
		assert.Equal(t, []bool{c.ended, c.stopped}, []bool{page.Ended, page.Stopped}, name)
	}
}

func TestWhichPositionsAreAGap(t *testing.T) {
	undated := model.Checkpoint{Sequence: "5"}
	for name, c := range map[string]struct {
		spec  source.ReadSpec
		after time.Duration
		reply reply.Reply
		gap   bool
	}{
		"a recent checkpoint":     {spec: after(checkpoint("5", time.Hour)), reply: replyOf(0)},
		"an expired checkpoint":   {spec: after(checkpoint("5", 2*day)), reply: replyOf(0), gap: true},
		"idle, and noted":         {spec: from(model.Place{Checkpoint: checkpoint("5", 2*day), ReadUntil: ago(time.Hour)}), reply: replyOf(0)},
		"an expired note":         {spec: from(model.Place{ReadUntil: ago(2 * day)}), reply: replyOf(0), gap: true},
		"expired while open":      {spec: after(checkpoint("5", time.Hour)), after: day, reply: replyOf(0), gap: true},
		"undated, and there":      {spec: after(undated), reply: replyOf(0, record("5", time.Hour))},
		"undated, and gone":       {spec: after(undated), reply: replyOf(0, record("7", time.Hour)), gap: true},
		"undated, and all gone":   {spec: after(undated), reply: replyOf(0), gap: true},
		"a first read":            {spec: owed(ago(day - time.Minute)), reply: replyOf(day)},
		"a first read, too late":  {spec: owed(ago(day - time.Minute)), after: time.Hour, reply: replyOf(day), gap: true},
		"a start that slips away": {spec: owed(ago(23 * time.Hour)), after: 2 * time.Hour, reply: replyOf(0), gap: true},
	} {
		at, then := cursorAt(c.spec), now.Add(c.after)
		for _, want := range []bool{c.gap, false} {
			_, _, err := at.advance(c.reply, arrival{madeAfter: then, now: then})
			require.NoError(t, err, name)
			if question := at.gaps.question; question != nil {
				at.gaps.answer(question.witness, at.hints.Retention, then)
			}
			assert.Equal(t, want, at.gaps.take() != nil, name)
		}
	}
}

func TestWhatProvesThatAShardHasEnded(t *testing.T) {
	bare, empty := reply.Reply{HasLag: true}, reply.Reply{}
	named := reply.Reply{HasLag: true, HasChildren: true, NextIterator: "next"}
	for name, c := range map[string]struct {
		replies       []reply.Reply
		closed, ended bool
	}{
		"children and no iterator":         {[]reply.Reply{lastReplyOf()}, false, true},
		"no iterator, once":                {[]reply.Reply{bare}, true, false},
		"no iterator, twice":               {[]reply.Reply{bare, bare}, true, true},
		"no iterator, on an open shard":    {[]reply.Reply{bare, bare, bare}, false, false},
		"no iterator, but not in a row":    {[]reply.Reply{bare, replyOf(0), bare}, true, false},
		"replies with nothing in them":     {[]reply.Reply{empty, empty, empty}, true, false},
		"children, beside a next iterator": {[]reply.Reply{named, named, named}, true, false},
	} {
		at, ended := cursorAt(source.ReadSpec{}), false
		at.hints.Closed = c.closed
		for _, r := range c.replies {
			page, _, err := at.advance(r, justNow)
			ended = err == nil && page.Ended
		}
		assert.Equal(t, c.ended, ended, name)
	}
}

func TestCrossingAStretchAgainToProveAnEndIsProgressOnce(t *testing.T) {
	at := cursorAt(source.ReadSpec{})
	for _, want := range []error{nil, nil, errNoCloser} {
		page, _, err := at.advance(replyOf(time.Hour), justNow)
		require.NoError(t, err)
		assert.Equal(t, want, page.NoProgress)
		_, _, err = at.advance(reply.Reply{HasLag: true}, justNow)
		require.ErrorIs(t, err, errFalseEnd)
	}
}

func TestWhatProvesThatATimeHasBeenReached(t *testing.T) {
	for name, c := range map[string]struct {
		first, second   reply.Reply
		closed, reached bool
	}{
		"two replies at the tip":  {replyOf(0), replyOf(0), false, true},
		"only one":                {replyOf(time.Minute), replyOf(0), false, false},
		"no word of the lag":      {reply.Reply{NextIterator: "next"}, reply.Reply{NextIterator: "next"}, false, false},
		"a shard that has closed": {replyOf(0), replyOf(0), true, false},
	} {
		at := cursorAt(source.ReadSpec{Stop: ago(time.Hour)})
		at.hints.Closed = c.closed
		_, _, err := at.advance(c.first, justNow)
		require.NoError(t, err, name)
		page, _, err := at.advance(c.second, justNow)
		require.NoError(t, err, name)
		assert.Equal(t, c.reached, page.Stopped, name)
	}
}

func TestRecordsBelowTheCheckpointAreDroppedOnlyIfItIsTheShardsOwn(t *testing.T) {
	for name, c := range map[string]struct {
		rejections int
		age        time.Duration
		dropped    bool
	}{
		"older than the checkpoint": {0, 2 * time.Hour, true},
		"newer than the checkpoint": {0, time.Minute, false},
		"after Kinesis rejected it": {maxRejections, 2 * time.Hour, false},
	} {
		at := cursorAt(after(checkpoint("50", time.Hour)))
		at.rejections = c.rejections
		at.open(now)
		_, _, err := at.advance(replyOf(0, record("7", c.age)), justNow)
		assert.Equal(t, c.dropped, err == nil, "%s: %v", name, err)
		assert.Equal(t, "50", at.checkpoint.Sequence, name)
	}
}

func TestACutReplyProvesNothingAndKeepsANewRecord(t *testing.T) {
	at := cursorAt(after(checkpoint("1", 0)))
	page, cut, err := at.advance(lastReplyOf(record("1", 0), record("2", 0), record("3", 0)), arrival{madeAfter: now, now: now, maxBytes: 1})
	require.NoError(t, err)
	assert.True(t, cut)
	assert.False(t, page.Ended)
	assert.Equal(t, []string{"2"}, dataOf(page))
	assert.Equal(t, afterSequence("2"), at.position(now))
}
