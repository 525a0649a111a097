package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/cmd/kinlease/internal/admin"
)

func (c *cli) reset() *cobra.Command {
	var (
		to     admin.When
		shards []string
		yes    bool
	)
	cmd := &cobra.Command{
		Use:   "reset --app NAME --stream NAME --to WHEN",
		Short: "Move an application's position in a stream",
		Long: `Move an application's position in a stream, back or forward. Without --yes it
only shows the plan. It refuses while a client is live, and a client that wakes
later cannot undo it. If it is interrupted, run it again.

Finished shards are reopened as needed, and read before their children. With
--shard, descendants that have read past the position are rewound too.

` + whenHelp,
		Example: `  kinlease reset --app billing --stream orders --to "2h ago"
  kinlease reset --app billing --stream orders --to latest --shard 3 --yes`,
	}
	flags := cmd.Flags()
	flags.Var(&to, "to", "the new position")
	flags.StringSliceVar(&shards, "shard", nil, "only these shards, by `ID` or number")
	flags.BoolVar(&yes, "yes", false, "apply the plan")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if to.String() == "" {
			return usage("--to is required")
		}
		if flags.Changed("shard") && len(shards) == 0 { // an unset variable must not mean every shard
			return usage("--shard is empty: name a shard, or leave the flag out")
		}
		ctx := cmd.Context()
		app, _, err := c.openApp(ctx)
		if err != nil {
			return err
		}
		stream, err := c.openStream(ctx)
		if err != nil {
			return err
		}
		return c.carryOut(ctx, change{
			app: app, yes: yes, title: fmt.Sprintf("Reset application %s on stream %s to %s", app.Name, stream.Name, &to),
			plan: func() (*admin.Plan, error) { return app.PlanReset(ctx, stream, &to, shards) },
		})
	}
	return cmd
}
