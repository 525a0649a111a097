package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

func (c *cli) check() *cobra.Command {
	var check operate.Check
	cmd := &cobra.Command{
		Use:   "check --app NAME --stream NAME",
		Short: "Try each permission that a client needs",
		Long: `Try each permission that a client needs, and check the streams and the tables.
Run it with the client's credentials. It changes nothing: its writes have a
condition that cannot hold, and it reads at most one record of a stream.

Each line begins with ok, warn, unproven or FAIL. It exits with 1 if any fails.
A permission is unproven if it was not refused, but only a change would show
that it is granted. So is kms:Decrypt, unless an encrypted record was read.`,
		Example: `  kinlease check --app billing --stream orders --fan-out billing`,
	}
	flags := cmd.Flags()
	flags.StringVar(&check.FanOut, "fan-out", "", "the `NAME` or ARN given to WithEnhancedFanOut")
	flags.BoolVar(&check.NoTableCreation, "no-table-creation", false, "the clients run WithoutTableCreation")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		refs, err := parseStreams(c.streams)
		if err = cmp.Or(err, checkFanOut(check.FanOut, refs)); err != nil {
			return err
		} else if len(refs) == 0 {
			return usage("--stream is required")
		}
		ctx := cmd.Context()
		app, _, err := c.openApp(ctx)
		if err != nil {
			return err
		}
		if check.Streams, err = c.openStreams(ctx, c.streams); err != nil {
			return err
		}
		findings, failed := app.Check(ctx, check), 0
		if ctx.Err() != nil {
			return ctx.Err()
		}
		for _, finding := range findings {
			if finding.Verdict == operate.Failed {
				failed++
			}
			_, err := fmt.Fprintf(c.stdout, "%-8s  %s\n", finding.Verdict, screen.Printable(finding.Text))
			if err != nil {
				return err
			}
		}
		if failed > 0 {
			return fmt.Errorf("%d of %d checks failed", failed, len(findings))
		}
		return nil
	}
	return cmd
}
