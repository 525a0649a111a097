package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

func (c *cli) pause() *cobra.Command {
	return c.onShards(c.runPause, &cobra.Command{
		Use:   "pause --app NAME --stream NAME",
		Short: "Stop reading a stream, or some shards, until resume",
		Long: `Stop reading a stream, or some of its shards, on every client. It returns once
the shards are drained, checkpointed and released. If it is interrupted, the
pause stays in force. No other shard pauses, and nothing repeats.

Without --shard it pauses the whole stream, its future shards too. The pause of
a shard also holds up its descendants. A pause lasts through restarts, until
resume. Records go on expiring meanwhile.

It refuses while a live client is of a release that knows no pauses.`,
		Example: `  kinlease pause --app billing --stream orders
  kinlease pause --app billing --stream orders --shard 3,4`,
	})
}

func (c *cli) resume() *cobra.Command {
	return c.onShards(c.runResume, &cobra.Command{
		Use:   "resume --app NAME --stream NAME",
		Short: "End a pause",
		Long: `End the pause of some shards or, without --shard, all the pauses of a stream.
Reading goes on where it stopped. One shard of a paused stream is refused.

The pause of an interrupted reset is not ended: run that reset again.`,
		Example: `  kinlease resume --app billing --stream orders
  kinlease resume --app billing --stream orders --shard 3`,
	})
}

// shardsWork is given no shards for the whole stream.
type shardsWork func(ctx context.Context, app *operate.App, stream *operate.Stream, shards []string) error

func (c *cli) onShards(work shardsWork, cmd *cobra.Command) *cobra.Command {
	var flag []string
	cmd.Flags().StringSliceVar(&flag, "shard", nil, "only these shards, by `ID` or number")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		shards := typed.List(flag)
		if cmd.Flags().Changed("shard") && len(shards) == 0 { // an unset variable must not mean every shard
			return errNoShard
		}
		app, stream, err := c.openWithStream(cmd.Context())
		if err != nil {
			return err
		}
		return work(cmd.Context(), app, stream, shards)
	}
	return cmd
}

func (c *cli) runPause(ctx context.Context, app *operate.App, stream *operate.Stream, shards []string) error {
	ids, err := app.Pause(ctx, stream, shards)
	if err != nil {
		return err
	}
	var out screen.Screen
	out.Paragraph("", fmt.Sprintf("Paused %s. To resume:", operate.DescribeShards(stream.Name, ids)))
	out.Verbatim(app.Remedy.Resume(stream.StreamRef, ids...) + app.AWSFlags)
	_, err = out.WriteTo(c.stdout)
	return err
}

func (c *cli) runResume(ctx context.Context, app *operate.App, stream *operate.Stream, shards []string) error {
	ended, err := app.Resume(ctx, stream, shards)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("Ended %s of stream %q.", screen.Count(ended, "pause"), stream.Name)
	if ended == 0 {
		text = "There was no such pause, so there is nothing to change."
	}
	var out screen.Screen
	out.Paragraph("", text)
	_, err = out.WriteTo(c.stdout)
	return err
}
