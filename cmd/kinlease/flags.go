package main

import (
	"errors"
	"slices"
	"time"

	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/typed"
	"github.com/kinlease/kinlease/internal/sources"
)

// This file has the values that several verbs take.

// span is a duration flag that also takes units spelled out.
type span time.Duration

func (s *span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil {
		spelled, spelledErr := typed.Span(text)
		if errors.Is(spelledErr, typed.ErrUnknown) {
			return err
		}
		d, err = spelled, spelledErr
	}
	*s = span(d)
	return err
}

func (s *span) String() string {
	if *s == 0 {
		return "0" // which the help does not show as a default
	}
	return time.Duration(*s).String()
}

func (*span) Type() string { return "duration" }

// chooseShards returns the distinct ids that a --shard flag names, and checks that they suit the position.
func chooseShards(flag []string, position *operate.When) ([]string, error) {
	var ids []string
	for _, name := range typed.List(flag) {
		ids = append(ids, typed.Shard(name))
	}
	slices.Sort(ids)
	switch ids = slices.Compact(ids); {
	case len(ids) == 0 && len(flag) > 0:
		return nil, errNoShard
	case len(ids) != 1 && position.IsRecord():
		return nil, usage("a sequence number belongs to one shard: give exactly one --shard")
	}
	return ids, nil
}

var errNoShard = usage("--shard is empty: name a shard, or leave the flag out")

func checkFanOut(nameOrARN string, streams []model.StreamRef) error {
	if nameOrARN == "" {
		return nil
	}
	for _, ref := range streams {
		err := sources.CheckFanOut(ref)
		if err != nil {
			return usage("--fan-out: %w", err)
		}
	}
	streamARN, err := kinesis.ParseConsumer(nameOrARN)
	if err != nil {
		return usage("--fan-out: %w", err)
	}
	if streamARN != "" && (len(streams) != 1 || streams[0].String() != streamARN && streams[0].String() != model.StreamName(streamARN)) {
		return usage("--fan-out: a consumer's ARN serves only its own stream, %s", streamARN)
	}
	return nil
}
