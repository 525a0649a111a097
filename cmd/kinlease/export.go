package main

import (
	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/operate/positions"
)

func (c *cli) export() *cobra.Command {
	return &cobra.Command{
		Use:   "export --app NAME",
		Short: "Print an application's positions as JSON",
		Long: `Print an application's stored positions as JSON, for reset --to-file. Without
--stream it has every stream that the application has read. It writes nothing,
and may run beside the clients.`,
		Example: `  kinlease export --app billing --stream orders > before.json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			app, _, err := c.openApp(cmd.Context())
			if err != nil {
				return err
			}
			refs, _ := parseStreams(c.streams) // openApp has checked them
			streams, err := app.Export(cmd.Context(), refs)
			if err != nil {
				return err
			}
			return writeJSON(c.stdout, positions.File{App: app.Name, Streams: streams}.Document(), "  ")
		},
	}
}
