package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/position"
)

func minutesAgo(n time.Duration) time.Time { return now.Add(-n * time.Minute) }

func consumedUntil(t time.Time) model.Progress {
	return model.Progress{Place: model.Place{Checkpoint: model.Checkpoint{Sequence: "1"}, ConsumedUntil: t}}
}

// marking is a leader whose leases are 50 and 40 minutes behind, and whose clients say 2 and 1.
type marking struct {
	*Snapshot
	marks Watermarks
}

func newMarking() *marking {
	m := &marking{Snapshot: settled()}
	m.setLease("0", "a", consumedUntil(minutesAgo(50)))
	m.setLease("1", "b", consumedUntil(minutesAgo(40)))
	m.says(0, model.Watermark{Time: minutesAgo(2)})
	m.says(1, model.Watermark{Time: minutesAgo(1)})
	m.replan(0)
	m.marks.Compute(*m.Snapshot)
	m.Clients[0].Beat++
	m.Clients[1].Beat++
	return m
}

func (m *marking) says(client int, mark model.Watermark) {
	m.Clients[client].PlanSeen = m.Plan.Version
	m.Clients[client].Consumed = map[string]model.Watermark{"orders": mark}
}

func (m *marking) replan(versionsOn int64) {
	d := decide(m.Snapshot, 0)
	d.Plan.Version = m.Plan.Version + versionsOn
	m.Plan = d.Plan
	m.marks.Planned(d.Plan, d.Stored)
}

func TestWhatTheWatermarkRestsOn(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*marking)
		want   model.Watermark
	}{
		"the least that the holders say": {func(*marking) {}, model.Watermark{Time: minutesAgo(2)}},
		"the lease of a holder that says nothing": {
			func(m *marking) { m.Clients[1].Consumed = nil }, model.Watermark{Time: minutesAgo(40)},
		},
		"the lease of a holder that has not been seen to beat": {
			func(m *marking) { m.Clients[1].Beat-- }, model.Watermark{Time: minutesAgo(40)},
		},
		"the lease of a holder that has been evicted": {
			func(m *marking) { m.Clients = m.Clients[:1] }, model.Watermark{Time: minutesAgo(40)},
		},
		"the lease of a holder that follows a later plan": {
			func(m *marking) { m.Clients[1].PlanSeen++ }, model.Watermark{Time: minutesAgo(40)},
		},
		"the leases of a holder that has yet to see its new shard": {func(m *marking) {
			m.Clients = m.Clients[:1]
			m.replan(1)
		}, model.Watermark{Time: minutesAgo(50)}},
		"the word of a holder to which a new plan gave nothing": {
			func(m *marking) { m.replan(1) }, model.Watermark{Time: minutesAgo(2)},
		},
		"the leases, after plans that this leader has not seen": {
			func(m *marking) { m.replan(2) }, model.Watermark{Time: minutesAgo(50)},
		},
		"no lease, with a sink": {func(m *marking) {
			m.Clients[0].Sink = true
			m.Clients[1].Consumed = nil
			m.replan(0)
		}, model.Watermark{}},
		"a sink's restore": {
			func(m *marking) { m.says(1, model.Watermark{Time: minutesAgo(3), Rewound: true}) },
			model.Watermark{Time: minutesAgo(3), Rewound: true},
		},
		"the last listing": {
			func(m *marking) { m.editListing(func(l *model.Listing) { l.At = minutesAgo(5) }) },
			model.Watermark{Time: minutesAgo(5).Add(-position.LateMargin)},
		},
		"nothing, once the stream has been recreated": {
			func(m *marking) { m.editListing(func(l *model.Listing) { l.Stream.Created = now }) }, model.Watermark{},
		},
		"nothing, while a shard is missing from the listing": {func(m *marking) {
			m.Plan = planOf(nil)
			delete(m.Leases, key("1"))
			m.editListing(func(l *model.Listing) { delete(l.Shards, "1") })
			m.replan(0)
		}, model.Watermark{}},
	} {
		m := newMarking()
		test.change(m)
		assert.Equal(t, test.want, m.marks.Compute(*m.Snapshot)["orders"], name)
	}
}

func TestAShardThatNobodyHasReadCountsAtItsStart(t *testing.T) {
	startingAt := func(start time.Time, other model.Progress) time.Time {
		m := newMarking()
		m.editListing(func(l *model.Listing) { l.Stream.Start = start })
		m.setLease("0", "a", other)
		m.setLease("1", "b", model.Progress{})
		m.Clients[0].Consumed, m.Clients[1].Consumed = nil, nil
		m.replan(0)
		return m.marks.Compute(*m.Snapshot)["orders"].Time
	}
	assert.Equal(t, minutesAgo(9), startingAt(minutesAgo(9), model.Progress{}))
	assert.Equal(t, orders.Created.Add(-position.LateMargin), startingAt(time.Time{}, model.Progress{}))
	assert.Equal(t, minutesAgo(20), startingAt(minutesAgo(9), consumedUntil(minutesAgo(20))), "reset to before the start")
}
