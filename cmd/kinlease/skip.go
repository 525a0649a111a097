package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

func (c *cli) skip() *cobra.Command {
	var (
		skip   operate.Skip
		shards []string
		record string
		yes    bool
	)
	cmd := &cobra.Command{
		Use:   "skip --app NAME --stream NAME --shard ID --record PLACE",
		Short: "Pass over the one record that stops a shard",
		Long: `Pass over the one record that stops a shard, so that it is never delivered.
Without --yes it only shows the plan. It refuses unless that record is the next
after the stored checkpoint, so no other is lost. Running it again does no harm.

The clients may be stopped, crashing or running. No other shard pauses.
An application with a sink is refused, since the sink keeps its positions.

PLACE is a sequence number. /INDEX after it names a record inside a KPL
aggregate; without it, that is the first. An application that runs
WithoutDeaggregation is given aggregates whole: if it was killed before it could
store its failure, add --whole.`,
		Example: `  kinlease skip --app billing --stream orders --shard 3 --record $SEQUENCE --yes`,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&shards, "shard", nil, "the shard's `ID` or number")
	flags.StringVar(&record, "record", "", "the record's `PLACE`, as status shows it")
	flags.BoolVar(&skip.Whole, "whole", false, "pass over all of an aggregate")
	flags.BoolVar(&yes, "yes", false, "apply the plan")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if shards = typed.List(shards); len(shards) != 1 || record == "" {
			return usage("--record and exactly one --shard are required: `kinlease status` shows which record has failed")
		}
		skip.Shard = shards[0]
		if skip.Record, err = typed.Record(record); err != nil {
			return usage("--record: %w", err)
		} else if skip.Whole && skip.Record.Sub > 0 {
			return usage("--whole takes a sequence number without an index")
		}
		ctx := cmd.Context()
		app, stream, err := c.openWithStream(ctx)
		if err != nil {
			return err
		}
		plan, err := app.PlanSkip(ctx, stream, skip)
		if err != nil {
			return err
		}
		var out screen.Screen
		out.Paragraph("", fmt.Sprintf("Skip record %s of %s for application %s on stream %s", plan.Record, plan.ShardID, app.Name, stream.Name))
		out.List("* ", plan.Notes)
		switch {
		case plan.Expired:
			out.List("", []string{"The record has expired, so it no longer stops the shard. There is nothing to change."})
		case plan.Passed:
			out.List("", []string{"The shard is already past this record. There is nothing to change."})
		case !yes:
			out.List("", []string{"Nothing was changed. To apply this, add --yes."})
		}
		if _, err := out.WriteTo(c.stdout); err != nil || plan.Expired || plan.Passed || !yes {
			return err
		}
		holder, err := app.ApplySkip(ctx, plan)
		if err != nil {
			return err
		}
		out.List("", []string{"The shard is now past this record."})
		if holder != "" {
			out.Paragraph("", fmt.Sprintf("Client %q has the lease. If it is still running and the shard does not move on, restart it.", holder))
		}
		_, err = out.WriteTo(c.stdout)
		return err
	}
	return cmd
}
