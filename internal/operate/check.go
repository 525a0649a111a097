package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/model"
)

// Verdict is the outcome of one check.
type Verdict string

// Only Failed keeps a client from starting or reading.
const (
	Failed   Verdict = "FAIL"
	passes   Verdict = "ok"
	warning  Verdict = "warn"
	unproven Verdict = "unproven" // nothing was refused, but only a change would prove the permission
)

// Finding is one line of a check.
type Finding struct {
	Verdict Verdict
	Text    string
}

// Check says how the clients are set up.
type Check struct {
	Streams         []*Stream
	FanOut          string // a consumer's name or ARN; "" for polling
	NoTableCreation bool
}

// findings collects the lines about one stream or table.
type findings []Finding

func (f *findings) add(verdict Verdict, target awscall.Target, format string, args ...any) {
	*f = append(*f, Finding{verdict, target.Action + " on " + target.Resource + ": " + fmt.Sprintf(format, args...)})
}

// record adds the outcome of a call, and reports whether it succeeded.
func (f *findings) record(target awscall.Target, err error) bool {
	switch _, named := errors.AsType[*awscall.Error](err); {
	case err == nil:
		*f = append(*f, Finding{passes, target.Action + " on " + target.Resource})
	case named:
		*f = append(*f, Finding{Failed, err.Error()})
	default:
		f.add(Failed, target, "%v", err)
	}
	return err == nil
}

// recordRefusal is for a call that names nothing real, so that only a refusal of another kind says anything.
func (f *findings) recordRefusal(target awscall.Target, err error, why string) {
	if kind := awscall.KindOf(err); err != nil && (kind == awscall.Missing || kind == awscall.Invalid) {
		f.add(unproven, target, "%s", why)
	} else {
		f.record(target, err)
	}
}

func (f findings) failed() bool {
	return slices.ContainsFunc(f, func(finding Finding) bool { return finding.Verdict == Failed })
}

// Check tries what a client needs, and changes nothing.
func (a *App) Check(ctx context.Context, c Check) []Finding {
	trials := a.Store.Trials()
	streams, tables := make([]findings, len(c.Streams)), make([]findings, len(trials))
	readable := make([]bool, len(trials))
	var running sync.WaitGroup
	for i, s := range c.Streams {
		running.Go(func() { streams[i] = s.check(ctx, c.FanOut) })
	}
	for i, table := range trials {
		running.Go(func() { tables[i], readable[i] = checkTable(ctx, table, c.NoTableCreation) })
	}
	running.Wait()
	all := slices.Concat(append(streams, tables...)...)
	open := 0
	for _, s := range c.Streams {
		for _, shard := range s.shards {
			if shard.LastSequence == "" {
				open++
			}
		}
	}
	if open > dynamo.MaxShards {
		all = append(all, Finding{Failed, fmt.Sprintf("the streams have %d open shards and one application supports %d: "+
			"merge shards, or divide the streams among applications", open, dynamo.MaxShards)})
	}
	if !slices.Contains(readable, false) {
		all = append(all, a.checkRows(ctx, c.Streams)...)
	}
	return all
}

// checkTable also reports whether the table's rows can be read.
func checkTable(ctx context.Context, table dynamo.TableTrials, noCreation bool) (f findings, readable bool) {
	try := func(trial dynamo.Trial) error { return patiently(ctx, func() error { return trial.Try(ctx) }) }
	err := try(table.Describe)
	absent := missing(err) || errors.Is(err, awscall.ErrNotReady)
	switch {
	case missing(err) && noCreation:
		f.add(Failed, table.Describe.Target, "it does not exist: check its name and region, or run `kinlease create-tables`")
	case missing(err):
		f.add(warning, table.Describe.Target, "it does not exist, so the first client creates it and has no checkpoints")
		f.recordRefusal(table.Create.Target, try(table.Create), "only creating the table would prove it")
	case absent:
		f.add(warning, table.Describe.Target, "%v, and a client waits for it", err)
	default:
		f.record(table.Describe.Target, err)
	}
	errs := make([]error, len(table.Rows))
	var running sync.WaitGroup
	for i, trial := range table.Rows {
		running.Go(func() { errs[i] = try(trial) })
	}
	running.Wait()
	for i, trial := range table.Rows {
		if err != nil {
			f.recordRefusal(trial.Target, errs[i], "no usable table was found to try it on")
		} else {
			f.record(trial.Target, errs[i])
		}
	}
	return f, !absent && !f.failed()
}

// checkRows reads what a client reads at its start, and looks for what would stop it or surprise its owner.
func (a *App) checkRows(ctx context.Context, streams []*Stream) (f findings) {
	var stored []model.Stream
	var changed []string
	err := patiently(ctx, func() error {
		var streamsErr, changesErr error
		stored, streamsErr = a.Store.Streams(ctx)
		changed, changesErr = a.Store.ChangedStreams(ctx)
		_, leaderErr := a.Store.Leader(ctx)
		_, planErr := a.Store.Plan(ctx)
		_, leasesErr := a.Store.Leases(ctx)
		return cmp.Or(streamsErr, changesErr, leaderErr, planErr, leasesErr)
	})
	if err != nil {
		return findings{{Failed, err.Error()}}
	}
	for _, s := range streams {
		say := func(verdict Verdict, format string, args ...any) {
			f = append(f, Finding{verdict, fmt.Sprintf("positions in stream %q: ", s.Name) + fmt.Sprintf(format, args...)})
		}
		switch i := slices.IndexFunc(stored, func(row model.Stream) bool { return row.Name == s.Name }); {
		case s.identity.ARN == "": // it could not be described
		case i < 0:
			say(passes, "none yet, so a client begins at its WithStartPosition")
		case stored[i].ARN != s.identity.ARN:
			say(Failed, "they are those of %s: use another application name, or run `kinlease forget --stream %s`", stored[i].ARN, s.Name)
		case stored[i].Created.After(s.identity.Created) && !s.Allows(stored[i]):
			say(Failed, "they are those of the later %s: name that stream, or the table", stored[i].FullARN())
		case stored[i].ID() != s.identity.ID() && s.Traits().Lingers && s.Allows(stored[i]):
			say(warning, "they are those of an earlier stream, which a client reads to its end "+
				"before it reports a possible gap")
		case stored[i].ID() != s.identity.ID():
			say(warning, "the stream has been recreated, so a client reads it from its oldest record")
		case slices.Contains(changed, s.Name):
			say(warning, "a command that changes them has not completed: `kinlease status` names it")
		default:
			say(passes, "a client resumes from them")
		}
	}
	return f
}
