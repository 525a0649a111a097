package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/positions"
)

func (c *cli) reset() *cobra.Command {
	var (
		reset   operate.Reset
		to      = &reset.To
		toFile  string
		abandon bool
		ch      change
	)
	cmd := &cobra.Command{
		Use:   "reset --app NAME --stream NAME (--to WHEN | --to-file FILE)",
		Short: "Move an application's position in a stream",
		Long: `Move an application's position in a stream, back or forward. Without --yes it
only shows the plan. The clients may keep running: the shards that it moves are
paused, moved and resumed, and no other shard pauses. If it is interrupted, they
stay paused until you run it again. If that cannot be done, --abandon resumes
them where they stand.

Finished shards are reopened as needed, and read before their children. With
--shard, descendants that have read past the position are rewound too.

--to-file restores what export printed, and creates the tables if need be.

` + sinkHelp + "\n\n" + whenHelp + "\n" + recordHelp,
		Example: `  kinlease reset --app billing --stream orders --to "2h ago"
  kinlease reset --app billing --stream orders --to at:$SEQUENCE --shard 3 --yes
  kinlease reset --app billing --stream orders --to-file before.json --yes`,
	}
	flags := cmd.Flags()
	flags.Var(to, "to", "the new position")
	flags.StringVar(&toFile, "to-file", "", "the `FILE` that export printed; - for stdin")
	flags.StringSliceVar(&reset.Shards, "shard", nil, "only these shards, by `ID` or number")
	flags.BoolVar(&reset.TableOnly, "table-only", false, "go on although the application has a sink")
	flags.BoolVar(&abandon, "abandon", false, "give up an interrupted reset")
	flags.BoolVar(&ch.yes, "yes", false, "apply the plan")
	flags.BoolVar(&ch.asJSON, "json", false, "print the plan, or what was done, as JSON")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx := cmd.Context()
		switch {
		case abandon && (flags.Changed("to") || flags.Changed("to-file") || flags.Changed("shard")):
			return usage("--abandon moves nothing, so it goes with none of --to, --to-file and --shard")
		case abandon:
			return c.abandon(ctx, ch)
		case toFile != "" && (flags.Changed("to") || flags.Changed("shard")):
			return usage("--to-file restores every shard of a stream, so it goes with neither --to nor --shard")
		case toFile != "":
			return c.restore(ctx, toFile, reset.TableOnly, ch)
		case to.String() == "":
			return usage("--to is required, or --to-file")
		case flags.Changed("shard") && len(reset.Shards) == 0: // an unset variable must not mean every shard
			return errNoShard
		}
		if reset.Shards, err = chooseShards(reset.Shards, to); err != nil {
			return err
		}
		ch.app, ch.stream, err = c.openWithStream(ctx)
		if err != nil {
			return err
		}
		plan, err := ch.app.PlanReset(ctx, ch.stream, &reset)
		if err != nil {
			return err
		}
		return c.carryOut(ctx, ch, plan)
	}
	return cmd
}

func (c *cli) abandon(ctx context.Context, ch change) (err error) {
	ch.app, ch.stream, err = c.openWithStream(ctx)
	if err != nil {
		return err
	}
	plan, err := ch.app.PlanAbandon(ctx, ch.stream)
	if err != nil {
		return err
	}
	return c.carryOut(ctx, ch, plan)
}

func (c *cli) restore(ctx context.Context, path string, tableOnly bool, ch change) error {
	if _, _, err := c.tables(); err != nil {
		return err
	}
	file, err := c.readPositions(path)
	if err != nil {
		return fmt.Errorf("--to-file %q: %w", path, err)
	}
	if len(c.streams) == 0 {
		if c.streams = []string{file.Streams[0].ARN}; len(file.Streams) > 1 {
			return usage("the file has the streams %s: restore each in turn, with --stream", strings.Join(file.StreamNames(), ", "))
		}
	}
	ch.app, ch.stream, err = c.openWithStream(ctx)
	if err != nil {
		return err
	}
	plan, err := ch.app.PlanRestore(ctx, ch.stream, operate.Restore{FileName: path, File: file, TableOnly: tableOnly})
	if err != nil {
		return err
	}
	return c.carryOut(ctx, ch, plan)
}

func (c *cli) readPositions(path string) (positions.File, error) {
	if path == "-" {
		return positions.Read(c.stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return positions.File{}, err
	}
	defer f.Close() //nolint:errcheck // it is only read
	return positions.Read(f)
}
