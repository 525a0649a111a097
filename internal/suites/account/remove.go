package account

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	// RemovalLimit is how long Remove goes on trying.
	RemovalLimit = 10 * time.Minute
	// lateCreation is how long after its sender has stopped a create call may still take effect.
	lateCreation = 5 * time.Second
	deleteLimit  = 30 * time.Second
)

// resource is a stream or table that may exist.
type resource struct {
	name   string
	delete func(context.Context) error
	// answer is that of the last deletion.
	answer error
}

func (r Run) resources(cfg aws.Config) (streams, tables []*resource) {
	kinesisClient, dynamoClient := kinesis.NewFromConfig(cfg), dynamodb.NewFromConfig(cfg)
	for _, name := range r.Streams() {
		streams = append(streams, &resource{name: "stream " + name, delete: func(ctx context.Context) error {
			_, err := kinesisClient.DeleteStream(ctx, &kinesis.DeleteStreamInput{StreamName: &name, EnforceConsumerDeletion: new(true)})
			return err
		}})
	}
	for _, name := range r.Tables() {
		tables = append(tables, &resource{name: "table " + name, delete: func(ctx context.Context) error {
			_, err := dynamoClient.DeleteTable(ctx, &dynamodb.DeleteTableInput{TableName: &name})
			return err
		}})
	}
	return streams, tables
}

func (r *resource) tryDelete(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deleteLimit)
	defer cancel()
	r.answer = r.delete(ctx)
}

// gone needs AWS's word: a deletion that was accepted may not have finished.
func (r *resource) gone() bool { return awscall.Code(r.answer) == "ResourceNotFoundException" }

func (r *resource) denied() bool { return awscall.KindOf(r.answer) == awscall.Denied }

// CheckRemoval is for a run that has created nothing yet. It fails if Remove would not be allowed.
func (r Run) CheckRemoval(ctx context.Context, cfg aws.Config) error {
	streams, tables := r.resources(cfg)
	for _, unused := range []*resource{streams[0], tables[0]} {
		if unused.tryDelete(ctx); unused.answer != nil && !unused.gone() {
			return fmt.Errorf("could not remove %s if it were created; allow kinesis:* and dynamodb:* on %s*: %w", unused.name, runPrefix, unused.answer)
		}
	}
	return nil
}

// Remove deletes every stream and table of the run, and waits until they are gone.
// Nothing may still be creating them. The error names each that may be left.
func (r Run) Remove(cfg aws.Config) error {
	ctx, cancel := context.WithTimeout(context.Background(), RemovalLimit)
	defer cancel()
	streams, tables := r.resources(cfg)
	all := slices.Concat(streams, tables)
	deleteAll(ctx, all)
	if retry.Sleep(ctx, lateCreation) == nil {
		deleteAll(ctx, all)
	}
	var left []error
	for _, resource := range all {
		if resource.answer == nil {
			left = append(left, fmt.Errorf("%s is still being deleted", resource.name))
		} else if !resource.gone() {
			left = append(left, fmt.Errorf("%s may be left: %w", resource.name, resource.answer))
		}
	}
	return errors.Join(left...)
}

// deleteAll repeats each deletion, since one is refused while its resource is being created or changed.
func deleteAll(ctx context.Context, resources []*resource) {
	for pending := slices.Clone(resources); ; {
		for _, resource := range pending {
			resource.tryDelete(ctx)
		}
		pending = slices.DeleteFunc(pending, func(r *resource) bool { return r.gone() || r.denied() })
		if len(pending) == 0 || retry.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}
