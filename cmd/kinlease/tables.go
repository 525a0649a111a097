package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

// Each template takes a resource name, the table's name, its two keys and its tags.
const (
	terraformTable = `resource "aws_dynamodb_table" "kinlease_%[1]s" {
  name         = %[2]q
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = %[3]q
  range_key    = %[4]q

  attribute {
    name = %[3]q
    type = "S"
  }

  attribute {
    name = %[4]q
    type = "S"
  }
%[5]s}
`
	cloudFormationTable = `  Kinlease%[1]s:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      TableName: %[2]q
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: %[3]s, AttributeType: S}
        - {AttributeName: %[4]s, AttributeType: S}
      KeySchema:
        - {AttributeName: %[3]s, KeyType: HASH}
        - {AttributeName: %[4]s, KeyType: RANGE}
%[5]s`
)

func (c *cli) createTables() *cobra.Command {
	var format string
	var tagFlags []string
	cmd := &cobra.Command{
		Use:   "create-tables --app NAME",
		Short: "Create the two tables, or print their definitions",
		Long: `Create an application's two DynamoDB tables, billed on demand, and wait until
they are usable. Tables that exist are only checked, and given any --tag. With
--print it makes no call, and prints their definitions instead.`,
		Example: `  kinlease create-tables --app billing --tag team=payments --tag env=prod
  kinlease create-tables --app billing --print terraform > kinlease.tf`,
	}
	cmd.Flags().StringVar(&format, "print", "", "the `FORMAT`: terraform or cloudformation")
	cmd.Flags().StringSliceVar(&tagFlags, "tag", nil, "a tag for both tables, as `KEY=VALUE`")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		clients, leases, err := c.tables()
		if err != nil {
			return err
		}
		tags, err := parseTags(tagFlags)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("print") {
			return c.printTables(typed.Word(format), bareTable(clients), bareTable(leases), tags)
		}
		app, _, err := c.openApp(cmd.Context())
		if err != nil {
			return err
		}
		if err := app.CreateTables(cmd.Context(), tags); err != nil {
			return err
		}
		_, err = fmt.Fprintf(c.stdout, "Tables %s and %s are ready.\n", clients, leases)
		return err
	}
	return cmd
}

func (c *cli) printTables(format, clients, leases string, tags map[string]string) error {
	var parts []string
	define := func(template, clientsResource, leasesResource, tagLines string) {
		parts = append(parts, fmt.Sprintf(template, clientsResource, clients, dynamo.PartitionKey, dynamo.SortKey, tagLines))
		if leases != clients {
			parts = append(parts, fmt.Sprintf(template, leasesResource, leases, dynamo.PartitionKey, dynamo.SortKey, tagLines))
		}
	}
	header := ""
	switch format {
	case "terraform":
		define(terraformTable, "clients", "leases", terraformTags(tags))
	case "cloudformation":
		header = "AWSTemplateFormatVersion: \"2010-09-09\"\nResources:\n"
		define(cloudFormationTable, "Clients", "Leases", cloudFormationTags(tags))
	default:
		return usage("--print must be terraform or cloudformation, not %q", format)
	}
	_, err := fmt.Fprint(c.stdout, header, strings.Join(parts, "\n"))
	return err
}
