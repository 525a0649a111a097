package main

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/testutil"
)

const table = "products"

var streamOn = &types.StreamSpecification{StreamEnabled: new(true), StreamViewType: types.StreamViewTypeNewImage}

// shop writes to the table, on the embedded servers.
type shop struct {
	server *testutil.Server
	db     *dynamodb.Client
}

func openShop(ctx context.Context, server *testutil.Server) (*shop, error) {
	s := &shop{server: server, db: dynamodb.NewFromConfig(server.Config())}
	_, err := s.db.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: new(table), BillingMode: types.BillingModePayPerRequest, StreamSpecification: streamOn,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("id"), AttributeType: "S"}},
	})
	return s, err
}

func key(id string) map[string]types.AttributeValue {
	return map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: id}}
}

func (s *shop) setPrice(ctx context.Context, id, price string) error {
	item := key(id)
	item["price"] = &types.AttributeValueMemberN{Value: price}
	_, err := s.db.PutItem(ctx, &dynamodb.PutItemInput{TableName: new(table), Item: item})
	return err
}

func (s *shop) remove(ctx context.Context, id string) error {
	_, err := s.db.DeleteItem(ctx, &dynamodb.DeleteItemInput{TableName: new(table), Key: key(id)})
	return err
}

// roll replaces the stream's one open shard, as AWS does every few hours.
func (s *shop) roll() error {
	shards, err := s.server.Shards("dynamodb:" + table)
	if err == nil {
		_, err = s.server.Roll("dynamodb:"+table, shards[len(shards)-1].ID)
	}
	return err
}

func (s *shop) setStream(ctx context.Context, to *types.StreamSpecification) error {
	_, err := s.db.UpdateTable(ctx, &dynamodb.UpdateTableInput{TableName: new(table), StreamSpecification: to})
	return err
}
