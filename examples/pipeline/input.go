package main

import (
	"context"
	"errors"
	"slices"

	"github.com/kinlease/kinlease"
)

// input has the shape that pipeline frameworks ask of a source. ReadBatch and the ack
// functions may be called from any goroutine. Close may overlap them, and Connect may not.
type input struct {
	app, stream string
	options     []kinlease.Option
	reader      *kinlease.Reader
}

// Connect returns once the client has joined its fleet. It may be called again after an error or Close.
func (in *input) Connect(ctx context.Context) error {
	consumer, err := kinlease.New(in.app, in.stream, append([]kinlease.Option{
		kinlease.WithBatch(100, 1<<20, 0),
		kinlease.WithMaxUnacked(1000), // bounds what the pipeline holds of each shard
		kinlease.WithParking(),        // a rejected batch comes again, and stops only its own shard
	}, in.options...)...)
	if err == nil {
		in.reader, err = consumer.Start(ctx)
	}
	return err
}

// ReadBatch returns records of one shard, and a function to call with their outcome.
// The end of ctx loses no record. After io.EOF, Close tells why the input has ended.
func (in *input) ReadBatch(ctx context.Context) (batch []*kinlease.Record, ack func(error), err error) {
	if in.reader == nil {
		return nil, nil, errors.New("the input is not connected: call Connect first")
	}
	records, err := in.reader.NextBatch(ctx)
	if err != nil {
		return nil, nil, err
	}
	return slices.Clone(records), func(outcome error) { // a copy, since pipelines filter in place
		for _, r := range records {
			if outcome == nil {
				r.Ack()
			} else {
				r.Fail(outcome)
			}
		}
	}, nil
}

// Close waits for the outcomes until ctx ends, stores the checkpoints and releases the shards.
func (in *input) Close(ctx context.Context) error {
	if in.reader == nil {
		return nil
	}
	return in.reader.Close(ctx)
}
