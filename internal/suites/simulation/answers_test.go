package simulation

import (
	"time"

	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
)

// doubt bounds how late a record is readable, and the skew of Date. The library assumes under 10 s for both together.
const doubt = 4 * time.Second

// drawAnswers chooses among the answers that AWS might give. A third of the seeds keep the defaults.
func (s *scenario) drawAnswers(d *dice) {
	if d.percent(33) {
		return
	}
	draw := func(percent int, name string) bool {
		drawn := d.percent(percent)
		if drawn {
			s.answers = append(s.answers, name)
		}
		return drawn
	}
	k := &s.aws.Kinesis
	if draw(15, "records readable late") {
		k.LateBy = d.between(ms, doubt)
	}
	if draw(15, "a skewed Date") {
		s.aws.DateSkew = d.between(-doubt, doubt)
	}
	if draw(15, "no AT_TIMESTAMP at now") {
		k.TimestampMargin = d.between(ms, 2*time.Second)
	}
	if draw(25, "slow empty stretches") {
		// More than any scan interval, or a reader would never catch up.
		if k.EmptySpan = d.between(2*time.Second, 5*time.Second); s.long {
			k.EmptySpan = max(d.between(2*time.Minute, 4*time.Minute), s.longestGap()/time.Duration(2+d.below(8)))
		}
	}
	k.NoChildren, k.EarlyChildren = draw(12, "no children at the end"), draw(12, "children named early")
	k.NoIteratorPastEnd = draw(15, "no iterator past the end")
	k.UnmarkedLastEvent = draw(12, "an unmarked last event")
	if draw(12, "an odd continuation across a reshard") {
		k.ClosedContinuation = pick(d, kinesis.ContinuationInvalid, kinesis.ContinuationEndsBare)
	}
	if draw(12, "short pages of shards") {
		k.PageShards, k.TokenFindsNoStream = 2+d.below(3), draw(40, "a token that finds no stream")
	}
	if draw(15, "slow idle subscriptions") {
		k.IdleEventInterval, k.FirstByteDelay = d.between(5*time.Second, 12*time.Second), d.between(0, 5*time.Second)
	}
	if draw(10, "a slow new consumer") {
		k.ConsumerCreation = d.between(time.Second, 10*time.Second)
	}
	if draw(25, "read-ahead") {
		s.aws.ReadAhead = pick(d, 4<<10, 512<<10)
	}
	k.TokenBucket, k.RefusedCallsCount = draw(25, "a token bucket"), draw(25, "refused calls that count")
	if draw(50, "DryRun") {
		k.DryRun = pick(d, kinesis.DryRunPermissionOnly, kinesis.DryRunLooksUp)
	}
	s.ignoresKeys = draw(5, "distribution that ignores keys")
	if draw(8, "new tables not found") {
		s.aws.Dynamo.ItemDelay = d.between(100*ms, 3*time.Second)
	}
	if draw(20, "partition limits") {
		s.aws.Dynamo.PartitionReadUnits, s.aws.Dynamo.PartitionWriteUnits = dynamo.PartitionReadUnits, dynamo.PartitionWriteUnits
	}
	if s.climate >= benign && draw(15, "idle connections reset") {
		s.aws.IdleReset = d.between(3*time.Second, 7*time.Second)
	}
	if s.damage == byRetention {
		if draw(60, "an odd expired shard") {
			k.ExpiredShard = pick(d, kinesis.ExpiredEndsAtOnce, kinesis.ExpiredInvalid)
		}
		k.RefuseTrimmed = draw(33, "a trimmed position refused")
		k.StarveTrimmed = !k.RefuseTrimmed && draw(50, "a trimmed position starved")
	}
}

func (s *scenario) rules() rules {
	k := s.aws.Kinesis
	return rules{
		climate: s.climate, bounded: s.stopAfter > 0, hasSink: s.hasSink,
		retentions: []retention{{0, k.Retention}},
		delays:     k.LateBy + k.FirstByteDelay + k.ConsumerCreation + s.aws.Dynamo.ItemDelay + s.tableDelays(),
	}
}
