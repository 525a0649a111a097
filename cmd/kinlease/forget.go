package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

func (c *cli) forget() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "forget --app NAME",
		Short: "Delete the rows of an application, or of one of its streams",
		Long: `Delete an application's rows, or with --stream only that stream's, so that the
next start is a first start. Without --yes it only shows the plan. It refuses
while a client reads what it would delete. If it is interrupted, run it again.

The tables, other applications' rows and any fan-out consumer stay. To be able
to undo it, run export first.`,
		Example: `  kinlease forget --app billing --stream refunds
  kinlease forget --app billing --yes`,
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "apply the plan")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("stream") && len(c.streams) == 0 { // an unset variable must not mean every stream
			return usage("--stream is empty: name a stream, or leave the flag out")
		}
		ctx := cmd.Context()
		app, _, err := c.openApp(ctx)
		if err != nil {
			return err
		}
		refs, _ := parseStreams(c.streams) // openApp has checked them
		plan, err := app.PlanForget(ctx, refs)
		if err != nil {
			return err
		}
		var out screen.Screen
		if len(refs) == 0 {
			out.Paragraph("", "Forget application "+app.Name)
		} else {
			streams := strings.Join(c.streams, ", ")
			out.Paragraph("", fmt.Sprintf("Forget stream %s of application %s", streams, app.Name))
		}
		showForgetting(&out, plan, yes)
		if _, err := out.WriteTo(c.stdout); err != nil || plan.Empty() || !yes {
			return err
		}
		if err := app.Forget(ctx, plan); err != nil {
			return err
		}
		_, err = fmt.Fprint(c.stdout, "\nThe rows are deleted. The next start is a first start.\n")
		return err
	}
	return cmd
}

func showForgetting(s *screen.Screen, plan *operate.Forgetting, yes bool) {
	if plan.Empty() {
		s.List("", []string{"It has no rows in these tables. There is nothing to change."})
		return
	}
	var notes []string
	if len(plan.Leases) > 0 {
		rows := [][]string{{"STREAM", "LEASES"}}
		for _, name := range slices.Sorted(maps.Keys(plan.Leases)) {
			rows = append(rows, []string{screen.Shorten(name, 70), strconv.Itoa(len(plan.Leases[name]))})
		}
		s.Table(rows)
		notes = append(notes, "Every checkpoint and the stored start position are deleted. `kinlease export` saves them.")
	}
	if plan.Fleet {
		notes = append(notes, "The plan, the leader row, any pause and the rows of crashed clients are deleted.")
	}
	if s.List("* ", notes); !yes {
		s.List("", []string{"Nothing was changed. To apply this, stop the clients that read it and add --yes."})
	}
}
