package kinlease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/dynamo"
	"github.com/kinlease/kinlease/internal/kinesis"
	"github.com/kinlease/kinlease/internal/ledger"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/retry"
)

const (
	maxRecords    = 10_000
	maxNameLength = 255
)

// settings is what the options come to. It does not change after New.
type settings struct {
	app                       string
	streams                   []model.StreamRef
	region                    string // of the streams, if an ARN names it
	aws                       awscall.Given
	clientName                string
	clientsTable, leaseTable  string
	tablesNamed, createTables bool

	maxAge, checkEvery, commitEvery time.Duration
	maxShards                       int
	balanceByLoad                   bool

	polling     kinesis.Config
	fanOut      *string
	start, stop Position // a stop at oldest is no stop
	maxBuffered int64
	unpack      bool

	manual                   bool
	keyConcurrency           int
	batch                    *batchLimits
	drainTimeout, ackTimeout time.Duration
	retries                  int
	retryBackoff             time.Duration
	failureHandler           func(context.Context, *Record, error) error
	tolerance                ledger.Tolerance // no Window means none
	outageLimit              time.Duration

	logger *slog.Logger
	hooks  hookSet

	problems []error
}

type batchLimits struct {
	records, bytes int
	wait           time.Duration
}

func newSettings(app, stream string, options []Option) (*settings, error) {
	s := &settings{
		app: app, createTables: true, unpack: true, keyConcurrency: 1, maxBuffered: 256 << 20,
		maxAge: 10 * time.Second, checkEvery: time.Second, commitEvery: 5 * time.Second,
		drainTimeout: 20 * time.Second, ackTimeout: 5 * time.Minute,
		polling: kinesis.Config{Interval: 250 * time.Millisecond, MaxRecords: maxRecords},
	}
	s.clientsTable, s.leaseTable = dynamo.DefaultTables(app)
	s.addStream("stream", stream)
	for i, o := range options {
		if s.require(o != nil, "option %d is nil", i+1) {
			o.apply(s)
		}
	}
	s.checkNames()
	s.checkFanOut()
	s.require(s.batch == nil || s.keyConcurrency <= 1, "WithBatch and WithKeyConcurrency: %s", whyNoKeyedBatches)
	s.require(s.start.kind != atTime || s.stop.kind != atTime || s.start.time.Before(s.stop.time),
		"WithStopPosition: must be after WithStartPosition (%s), not %s", s.start.time, s.stop.time)
	if len(s.problems) > 0 {
		return nil, fmt.Errorf("kinlease: bad configuration:\n%w", errors.Join(s.problems...))
	}
	return s, nil
}

const whyNoKeyedBatches = "a batch is consecutive records of one shard, so it cannot be divided by key; use one or the other"

func (s *settings) require(ok bool, format string, args ...any) bool {
	if !ok {
		s.problems = append(s.problems, fmt.Errorf(format, args...))
	}
	return ok
}

func (s *settings) atLeast(name string, value, least time.Duration) time.Duration {
	s.require(value >= least, "%s: must be at least %s, not %s", name, least, value)
	// "For ever" may be given as the largest Duration, which our sums would overflow.
	return min(value, 10*365*24*time.Hour)
}

func (s *settings) position(name string, p Position) Position {
	s.require(p.kind != atTime || p.time.Year() >= 1970 && p.time.Year() <= 9999,
		"%s: the time must be in the years 1970 to 9999, not %s", name, p.time)
	return p
}

func (s *settings) addStream(name, nameOrARN string) {
	ref, err := model.ParseStreamRef(nameOrARN)
	if !s.require(err == nil, "%s: %w", name, err) {
		return
	}
	for _, other := range s.streams {
		s.require(other.Name != ref.Name, "%s: %q and %q have the same name; each stream's must differ", name, other, ref)
	}
	if ref.Region != "" {
		s.require(s.region == "" || s.region == ref.Region,
			"%s: %q is not in %s; use a Consumer for each region", name, ref, s.region)
		s.region = ref.Region
	}
	s.streams = append(s.streams, ref)
}

func (s *settings) checkNames() {
	const rule = dynamo.TableNameRule
	if s.require(s.app != "" && len(s.app) <= maxNameLength, "app: the name must be 1 to %d bytes, not %d", maxNameLength, len(s.app)) &&
		!s.tablesNamed {
		s.require(dynamo.ValidTable(s.clientsTable),
			"app: %q does not make a table name (%s); change it, or use WithTables", s.app, rule)
	}
	for _, table := range []string{s.clientsTable, s.leaseTable} {
		s.require(!s.tablesNamed || dynamo.ValidTable(table), "WithTables: %q is not a table name (%s)", table, rule)
	}
}

func (s *settings) checkFanOut() {
	if s.fanOut == nil {
		return
	}
	streamARN, err := kinesis.ParseConsumer(*s.fanOut)
	if !s.require(err == nil, "WithEnhancedFanOut: %w", err) || streamARN == "" || len(s.streams) == 0 {
		return
	}
	s.require(len(s.streams) == 1, "WithEnhancedFanOut and WithStreams: a consumer ARN belongs to one stream; give a name instead")
	stream := s.streams[0]
	s.require(len(s.streams) > 1 || streamARN == stream.ARN || stream.ARN == "" && strings.HasSuffix(streamARN, ":stream/"+stream.Name),
		"WithEnhancedFanOut: %q is not a consumer of stream %q", *s.fanOut, stream)
}

// watchEvery is the period at which a move under way is followed.
func (s *settings) watchEvery() time.Duration {
	return min(max(s.checkEvery/5, 10*time.Millisecond), 200*time.Millisecond)
}

// callTimeout bounds one attempt at any DynamoDB call but a heartbeat.
func (s *settings) callTimeout() time.Duration {
	return min(max(s.maxAge/3, time.Second), 3*time.Second)
}

// retryPace is for calls that are repeated until they are answered.
func retryPace() retry.Backoff {
	return retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
}
