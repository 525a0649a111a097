package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
	"github.com/kinlease/kinlease/internal/retry"
)

var errTrouble = errors.New("there is trouble")

func (c *cli) status() *cobra.Command {
	var (
		inspector                      = operate.NewInspector()
		interval                       = 5 * time.Second
		asJSON, watch, check, troubled bool
	)
	cmd := &cobra.Command{
		Use:   "status --app NAME",
		Short: "Show clients, shards, lag and trouble",
		Long: `Show an application's clients and shards, and point out trouble. It writes
nothing. Without --stream it shows every stream that the application has read.

CHECKPOINT is the age of the last record whose checkpoint is stored. LAG is the
age of the first one not yet consumed, so an idle shard has none. Finding that
record takes calls from the shard's read quota, more on a quiet shard.
--no-lag makes none.

With --check it exits with 3 if there is trouble, or a lag could not be
measured. In --json, each of "problems" has a stable code.`,
		Example: `  kinlease status --app billing
  kinlease status --app billing --stream orders --json --check | jq .problems`,
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON; with --watch, one line each time")
	flags.BoolVar(&watch, "watch", false, "repeat until interrupted")
	flags.BoolVar(&check, "check", false, "exit with 3 if there is trouble")
	flags.Var((*span)(&interval), "interval", "the pause between two of --watch")
	flags.BoolVar(&inspector.SkipLag, "no-lag", false, "do not read from the shards")
	flags.Var((*span)(&inspector.MaxLag), "max-lag", "more lag than this is trouble")
	flags.Var((*span)(&inspector.Wait), "wait", "the longest wait for beats or lag")

	show := func(ctx context.Context) (inspectErr, writeErr error) {
		status, err := inspector.Inspect(ctx)
		switch troubled = status != nil && len(status.Problems) > 0; {
		case status == nil || ctx.Err() != nil:
			return cmp.Or(ctx.Err(), err), nil
		case asJSON && watch:
			return err, writeJSON(c.stdout, status, "")
		case asJSON:
			return err, writeJSON(c.stdout, status, "  ")
		}
		var out screen.Screen
		if watch && c.terminal {
			out.WriteString("\x1b[H\x1b[2J") // clear the screen
		}
		if showStatus(&out, status); watch {
			out.WriteString("\n")
		}
		_, writeErr = out.WriteTo(c.stdout)
		return err, writeErr
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if interval < time.Second || inspector.Wait < time.Second {
			return usage("--interval and --wait must be at least 1s")
		} else if check && watch {
			return usage("--check gives one exit code, so it does not go with --watch")
		}
		// A crashed client must not pass for one that is slow to beat.
		inspector.DemandBeats, inspector.AwaitBeats = check, check && !flags.Changed("wait")
		ctx := cmd.Context()
		if err := c.prepareInspector(ctx, inspector); err != nil {
			return err
		}
		for first := true; ; first = false {
			inspectErr, writeErr := show(ctx)
			if check && troubled {
				return cmp.Or(writeErr, inspectErr, errTrouble)
			} else if !watch || writeErr != nil {
				return cmp.Or(writeErr, inspectErr)
			}
			if first && inspectErr != nil {
				return untilInterrupted(ctx, inspectErr)
			} else if inspectErr != nil && ctx.Err() == nil { // an outage is when someone watches
				c.tell("kinlease: " + inspectErr.Error())
			}
			if retry.Sleep(ctx, interval) != nil {
				return nil
			}
		}
	}
	return cmd
}

func (c *cli) prepareInspector(ctx context.Context, in *operate.Inspector) (err error) {
	if in.App, _, err = c.openApp(ctx); err != nil {
		return err
	}
	streams, err := in.App.StreamsOrAll(ctx, c.streams)
	if err != nil {
		return err
	}
	in.Streams, err = c.openStreams(ctx, streams)
	return err
}

func showStatus(s *screen.Screen, status *operate.Status) {
	s.Paragraph("", fmt.Sprintf("Application %s: %s", status.App, screen.Count(len(status.Clients), "client")))
	named := map[string]int{}
	for _, client := range status.Clients {
		named[client.Name]++
	}
	owners := map[string]string{"": "-"}
	rows := [][]string{{"CLIENT", "ID", "STATE", "SHARDS", "ROLE"}}
	for _, client := range status.Clients {
		if owners[client.ID] = screen.Shorten(client.Name, 24); named[client.Name] > 1 {
			owners[client.ID] = screen.Shorten(client.Name, 19) + "/" + client.ID[:min(4, len(client.ID))]
		}
		state, role := string(client.State), "follower"
		if client.Leaving && client.State == operate.Live {
			state = "leaving"
		}
		if client.Leader {
			role = "leader"
		}
		rows = append(rows, []string{
			screen.Shorten(client.Name, 34), screen.Shorten(client.ID, 16), state, strconv.Itoa(client.Shards), role,
		})
	}
	if len(status.Clients) > 0 {
		s.Table(rows)
	}

	for _, stream := range status.Streams {
		shards := screen.Count(len(stream.Shards), "shard")
		s.List("", []string{fmt.Sprintf("Stream %s: %s at %s", stream.Name, shards, operate.Stamp(stream.Time))})
		rows = [][]string{{"SHARD", "STATE", "OWNER", "CHECKPOINT", "LAG"}}
		for _, shard := range stream.Shards {
			checkpoint, mark := screen.Age(shard.CheckpointAge), ""
			if shard.CheckpointAge == nil && shard.Sequence != "" {
				checkpoint = "undated"
			}
			if shard.Trouble {
				mark = "!"
			}
			rows = append(rows, []string{
				shard.ID, string(shard.State), owners[shard.Owner], checkpoint, screen.Age(shard.Lag), mark,
			})
		}
		s.Table(rows)
		showPauses(s, stream)
	}
	if s.WriteString("\n"); len(status.Problems) == 0 {
		s.Paragraph("", "No trouble found.")
	}
	for _, problem := range status.Problems {
		s.Paragraph("! ", strings.TrimSuffix(problem.Text, problem.Quoted))
		s.Verbatim(problem.Quoted)
		s.Verbatim(problem.Command)
	}
}

func showPauses(s *screen.Screen, stream operate.StreamStatus) {
	if len(stream.Pauses) > 0 {
		s.WriteString("\n")
	}
	for _, pause := range stream.Pauses {
		by := "Paused"
		if pause.Reset {
			by = "Paused by a reset"
		}
		what := operate.DescribeShards(stream.Name, pause.Shards)
		s.Paragraph("", fmt.Sprintf("%s for %s: %s.", by, screen.Age(&pause.Seconds), what))
		s.Verbatim(pause.Command)
	}
}
