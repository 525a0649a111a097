package awscall

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
)

// TableClients reach the tables whose streams are read. They share a pool.
type TableClients struct {
	DynamoDB *dynamodb.Client
	Streams  *dynamodbstreams.Client
}

// ForTables builds the clients when they are first asked for. They come from the AWS configuration, since
// a DynamoDB client that was given is for the application's own tables, which may be elsewhere.
func (c *Clients) ForTables(ctx context.Context) (*TableClients, error) {
	built := func() bool { return c.tables.Load() != nil }
	if built() {
		return c.tables.Load(), nil
	}
	err := c.building.Do(ctx, built, func() error { return c.buildForTables(ctx) })
	return c.tables.Load(), err
}

func (c *Clients) buildForTables(ctx context.Context) error {
	cfg, err := loadConfig(ctx, c.config, cmp.Or(c.streamRegion, c.Region()))
	if err != nil {
		return err
	}
	cfg.Region = cmp.Or(c.streamRegion, cfg.Region)
	c.mu.Lock()
	cfg = c.withPool(cfg, 20_000, largestWindow)
	c.mu.Unlock()
	c.tables.Store(&TableClients{
		DynamoDB: c.renewals.watchDynamoDB(dynamodb.NewFromConfig(cfg)),
		Streams:  c.renewals.watchStreams(dynamodbstreams.NewFromConfig(cfg)),
	})
	return nil
}
