package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/kinlease/kinlease"
)

// cache has products' prices by id. It stands for one that the whole fleet shares, such as Redis: each change goes
// to one client only. For a cache in every process, give each process an application name of its own.
type cache struct{ prices sync.Map }

// change has the fields that are used here. With aws-lambda-go, events.DynamoDBEventRecord has them all.
type change struct {
	EventName string
	DynamoDB  struct {
		Keys     struct{ ID struct{ S string } }
		NewImage struct{ Price struct{ N string } }
	}
}

// follow keeps the cache in step with a table whose stream has new images, until ctx ends.
func (c *cache) follow(ctx context.Context, table string, options ...kinlease.Option) error {
	options = append(options, kinlease.WithHooks(kinlease.Hooks{Error: c.emptyAfterGap}))
	consumer, err := kinlease.New("price-cache", "dynamodb:"+table, options...)
	if err != nil {
		return err
	}
	return consumer.Run(ctx, c.apply)
}

// apply may be given a change again after a crash. That is harmless, since the item's later changes follow again too.
func (c *cache) apply(_ context.Context, r *kinlease.Record) error {
	var event change
	err := json.Unmarshal(r.Data, &event)
	if err != nil {
		return fmt.Errorf("decode a change: %w", err)
	}
	id := event.DynamoDB.Keys.ID.S
	if event.EventName == "REMOVE" {
		c.prices.Delete(id)
	} else {
		c.prices.Store(id, event.DynamoDB.NewImage.Price.N)
	}
	return nil
}

// emptyAfterGap drops every price, since any may be stale once changes have been missed.
func (c *cache) emptyAfterGap(_ context.Context, e kinlease.Event) {
	if errors.Is(e.Err, kinlease.ErrPossibleGap) {
		c.prices.Clear()
	}
}

// price returns false if the caller must ask the table.
func (c *cache) price(id string) (string, bool) {
	stored, _ := c.prices.Load(id)
	price, cached := stored.(string)
	return price, cached
}
