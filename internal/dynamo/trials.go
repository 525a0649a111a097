package dynamo

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/awscall"
)

// Trial is a call that needs one of a client's permissions, and can change nothing.
type Trial struct {
	awscall.Target
	Try func(context.Context) error
}

// TableTrials are those of one table.
type TableTrials struct {
	// Describe also fails if the table is not one that a client can use, with
	// awscall.ErrNotReady if it is being created or deleted.
	Describe Trial
	// Create asks for a table that cannot be made, so at best it is found invalid.
	Create Trial
	Rows   []Trial
}

// trialID is the id of no row.
const trialID = "none#"

// Trials returns those of the clients table and of the leases table, or of the one that serves as both.
func (s *Store) Trials() []TableTrials {
	clients := s.clients.trials()
	clients.Rows = append(clients.Rows, s.clients.trial("PutItem", func(ctx context.Context) error {
		return unlessRefused(s.clients.put(ctx, trialID, "none", item{}, impossible()))
	}))
	if s.leases.name == s.clients.name {
		return []TableTrials{clients}
	}
	return []TableTrials{clients, s.leases.trials()}
}

func (t table) trial(operation string, try func(context.Context) error) Trial {
	return Trial{t.target(operation), try}
}

func (t table) trials() TableTrials {
	return TableTrials{
		Describe: t.trial("DescribeTable", t.inspect),
		Create: t.trial("CreateTable", func(ctx context.Context) error {
			// Neither key is defined.
			return t.create(ctx, []types.AttributeDefinition{{AttributeName: new("none"), AttributeType: types.ScalarAttributeTypeS}}, nil)
		}),
		Rows: []Trial{
			t.trial("GetItem", func(ctx context.Context) error { _, err := t.get(ctx, trialID); return err }),
			t.trial("Query", func(ctx context.Context) error { _, err := t.query(ctx, trialID); return err }),
			t.trial("UpdateItem", func(ctx context.Context) error {
				e := impossible()
				e.stamp("none")
				_, err := t.update(ctx, trialID, e)
				return unlessRefused(err)
			}),
			t.trial("DeleteItem", func(ctx context.Context) error { return unlessRefused(t.delete(ctx, trialID, impossible())) }),
		},
	}
}

func (t table) inspect(ctx context.Context) error {
	out, err := call(ctx, t, "DescribeTable", &dynamodb.DescribeTableInput{TableName: &t.name}, t.db.DescribeTable)
	if err != nil {
		return err
	} else if out.Table == nil {
		return fmt.Errorf("the description of %s is empty", t)
	}
	usable, err := t.check(out.Table)
	if err == nil && !usable {
		return fmt.Errorf("%w but %s", awscall.ErrNotReady, out.Table.TableStatus)
	}
	return err
}

// impossible is a condition that no row meets, and no absent one either.
func impossible() *expression {
	var e expression
	e.requirePresent(PartitionKey)
	e.requireAbsent(SortKey)
	return &e
}
