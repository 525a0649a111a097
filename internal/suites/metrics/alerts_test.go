package metrics

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// These tests play an incident on real Consumers, and give what the exporter served to the rules.

// unhurried makes few calls, so that minutes of virtual time are cheap.
var unhurried = []kinlease.Option{
	kinlease.WithScanInterval(5 * time.Second), kinlease.WithShardCheckFrequency(5 * time.Second), kinlease.WithClientRecordMaxAge(30 * time.Second),
}

// play returns the scrapes of an incident on a stream of one shard.
func play(t *testing.T, incident func(*testing.T, process) scrapes) (taken scrapes) {
	run(t, 1, func(t *testing.T, p process) {
		p.Options = unhurried
		taken = incident(t, p)
	})
	return taken
}

func TestAHealthyFleetRaisesNoAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Produce(1, 10*time.Second)
		p.start("a", nil)
		return p.scrapeFor(20 * time.Minute)
	}).requireFiring(t, "a")
}

func TestADeadFleetBesideALiveOneRaisesAnAlert(t *testing.T) {
	play(t, func(t *testing.T, p process) scrapes {
		p.start("live", nil, kinlease.WithTables("live-clients", "live-leases"))
		dead, registration := p.start("dead", nil)
		before := p.scrapeFor(6 * time.Minute)
		dead.Kill()
		require.NoError(t, registration.Unregister())
		return slices.Concat(before, p.scrapeFor(6*time.Minute))
	}).requireFiring(t, "dead", "KinleaseFleetDown")
}

func TestAStuckHandlerRaisesAnAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Put(1)
		blocked, unblock := p.Blocking(rig.AnyRecord)
		defer unblock()
		p.start("a", blocked)
		return p.scrapeFor(4 * time.Minute)
	}).requireFiring(t, "a", "KinleaseStalled")
}

func TestAParkedShardRaisesOnlyItsOwnAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Put(1)
		p.startParked("a")
		return p.scrapeFor(20 * time.Minute)
	}).requireFiring(t, "a", "KinleaseShardParked")
}

func TestAShardParkedOnAnOldRecordIsNearTheRetention(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Put(1)
		time.Sleep(20 * time.Hour)
		p.startParked("a")
		return p.scrapeFor(8 * time.Minute)
	}).requireFiring(t, "a", "KinleaseShardParked", "KinleaseLagNearRetention")
}

func TestASlowHandlerOnOldRecordsRaisesBothLagAlerts(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Put(1000)
		time.Sleep(20 * time.Hour)
		p.start("a", rig.Taking(2*time.Second))
		return p.scrapeFor(17 * time.Minute)
	}).requireFiring(t, "a", "KinleaseLagNearRetention", "KinleaseFallingBehind")
}

func TestTheRetentionAlertFollowsTheStreamsOwnRetention(t *testing.T) {
	const week = 7 * 24 * time.Hour
	for age, alerts := range map[time.Duration][]string{
		20 * time.Hour: {"KinleaseShardParked"},
		week * 3 / 4:   {"KinleaseShardParked", "KinleaseLagNearRetention"},
	} {
		play(t, func(t *testing.T, p process) scrapes {
			require.NoError(t, p.Kinesis.SetRetention(rig.Stream, week))
			p.Put(1)
			time.Sleep(age)
			p.startParked("a")
			return p.scrapeFor(8 * time.Minute)
		}).requireFiring(t, "a", alerts...)
	}
}

func TestAGapFoundBeforeTheFirstScrapeRaisesAnAlert(t *testing.T) {
	play(t, func(t *testing.T, p process) scrapes {
		p.startAfterAGap("a")
		time.Sleep(time.Minute)
		require.Equal(t, 1.0, p.value("errors_total", `kind="possible_gap"`))
		return p.scrapeFor(2 * time.Minute)
	}).requireFiring(t, "a", "KinleasePossibleGap")
}

func TestALostLeaseRaisesAnAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.start("a", nil)
		before := p.scrapeFor(5 * time.Minute)
		heal := p.Break(rig.Reset, func(c fake.Call) bool { return c.Service == fake.DynamoDB })
		during := p.scrapeFor(time.Minute)
		heal()
		return slices.Concat(before, during, p.scrapeFor(3*time.Minute))
	}).requireFiring(t, "a", "KinleaseRecordsRepeated")
}

func TestThrottledCheckpointsRaiseAnAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Produce(1, 10*time.Second)
		p.start("a", nil)
		p.BreakEvery(2, rig.Refusal("ProvisionedThroughputExceededException"),
			func(c fake.Call) bool { return c.Operation == "UpdateItem" && c.Table == rig.LeasesTable })
		return p.scrapeFor(13 * time.Minute)
	}).requireFiring(t, "a", "KinleaseTablesThrottled")
}

func TestShardsWithoutRoomRaiseALagAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Split(rig.Shard0)
		p.start("a", nil, kinlease.WithMaxShards(1))
		return p.scrapeFor(23 * time.Minute)
	}).requireFiring(t, "a", "KinleaseStalled", "KinleaseFallingBehind")
}

func TestAPauseRaisesAnAlertOnlyNearTheRetention(t *testing.T) {
	for age, alerts := range map[time.Duration][]string{time.Hour: nil, 20 * time.Hour: {"KinleasePausedNearRetention"}} {
		play(t, func(_ *testing.T, p process) scrapes {
			p.Put(1)
			time.Sleep(age)
			a, _ := p.start("a", nil)
			a.Pause()
			return p.scrapeFor(20 * time.Minute)
		}).requireFiring(t, "a", alerts...)
	}
}

func TestASkippedRecordRaisesAnAlert(t *testing.T) {
	play(t, func(_ *testing.T, p process) scrapes {
		p.Put(1)
		p.start("a", func(context.Context, *kinlease.Record) error { return errBad }, kinlease.WithFailureTolerance(1, 10))
		time.Sleep(time.Minute)
		return p.scrapeFor(2 * time.Minute)
	}).requireFiring(t, "a", "KinleaseRecordsSkipped")
}
