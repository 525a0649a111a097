package rig

import (
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"
)

// SDKTable is a table with a stream, on any server. Its key is the string "id".
type SDKTable struct {
	*dynamodb.Client
	t    *testing.T
	Name string
}

// Attributes are an item's.
type Attributes = map[string]types.AttributeValue

// CreateTable returns once the table takes items.
func CreateTable(t *testing.T, cfg aws.Config, name string, view types.StreamViewType) *SDKTable {
	t.Helper()
	table := &SDKTable{Client: dynamodb.NewFromConfig(cfg), t: t, Name: name}
	_, err := table.CreateTable(t.Context(), &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("id"), AttributeType: "S"}},
		StreamSpecification:  &types.StreamSpecification{StreamEnabled: new(true), StreamViewType: view},
	})
	require.NoError(t, err)
	often := func(o *dynamodb.TableExistsWaiterOptions) { o.MinDelay, o.MaxDelay = time.Second/10, time.Second }
	active := dynamodb.NewTableExistsWaiter(table, often)
	require.NoError(t, active.Wait(t.Context(), &dynamodb.DescribeTableInput{TableName: &name}, 2*time.Minute))
	table.awaitItems()
	return table
}

// awaitItems is needed because calls for items may not find a table that has only just become active.
func (s *SDKTable) awaitItems() {
	s.t.Helper()
	var err error
	for range 100 {
		_, err = s.GetItem(s.t.Context(), &dynamodb.GetItemInput{TableName: &s.Name, Key: keyOf("none")})
		_, missing := errors.AsType[*types.ResourceNotFoundException](err)
		if !missing {
			break
		}
		time.Sleep(time.Second / 10)
	}
	require.NoError(s.t, err)
}

// Write puts an item.
func (s *SDKTable) Write(id string, attributes Attributes) {
	s.t.Helper()
	item := keyOf(id)
	for name, value := range attributes {
		item[name] = value
	}
	_, err := s.PutItem(s.t.Context(), &dynamodb.PutItemInput{TableName: &s.Name, Item: item})
	require.NoError(s.t, err)
}

// WriteNumber puts an item whose changes have the number as their Payload.
func (s *SDKTable) WriteNumber(id, number string) {
	s.t.Helper()
	s.Write(id, Attributes{"number": &types.AttributeValueMemberN{Value: number}})
}

// Remove deletes an item.
func (s *SDKTable) Remove(id string) {
	s.t.Helper()
	_, err := s.DeleteItem(s.t.Context(), &dynamodb.DeleteItemInput{TableName: &s.Name, Key: keyOf(id)})
	require.NoError(s.t, err)
}

func keyOf(id string) Attributes { return Attributes{"id": &types.AttributeValueMemberS{Value: id}} }
