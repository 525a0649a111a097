package main

import (
	"context"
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
		ch     change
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
	flags.BoolVar(&ch.yes, "yes", false, "apply the plan")
	flags.BoolVar(&ch.asJSON, "json", false, "print the plan, or what was done, as JSON")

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
		ch.app, ch.stream, err = c.openWithStream(ctx)
		if err != nil {
			return err
		}
		plan, err := ch.app.PlanSkip(ctx, ch.stream, skip)
		if err != nil {
			return err
		}
		if ch.asJSON {
			return c.skipAsJSON(ctx, ch, plan)
		}
		return c.skipAsText(ctx, ch, plan)
	}
	return cmd
}

func (c *cli) skipAsText(ctx context.Context, ch change, plan *operate.SkipPlan) error {
	var out screen.Screen
	plan.Show(&out)
	if !plan.Empty() && !ch.yes {
		out.List("", []string{addYes})
	}
	_, err := out.WriteTo(c.stdout)
	if err != nil || plan.Empty() || !ch.yes {
		return err
	}
	holder, err := ch.app.ApplySkip(ctx, plan)
	if err != nil {
		return err
	}
	out.List("", []string{"The shard is now past this record."})
	if holder != "" {
		out.Paragraph("", fmt.Sprintf(
			"Client %q has the lease. If it is still running and the shard does not move on, restart it.", holder))
	}
	_, err = out.WriteTo(c.stdout)
	return err
}

func (c *cli) skipAsJSON(ctx context.Context, ch change, plan *operate.SkipPlan) (err error) {
	report := newSkipReport(ch, plan)
	if ch.yes && !plan.Empty() {
		report.Applied = true
		report.Holder, err = ch.app.ApplySkip(ctx, plan)
	}
	if err != nil {
		return err
	}
	return writeJSON(c.stdout, report, "  ")
}
