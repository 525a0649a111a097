// Package tablestream reads DynamoDB Streams: which stream a table has, its shards, and one shard's changes.
package tablestream

import (
	"context"
	"time"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/source"
)

// retention is that of every table's stream.
const retention = 24 * time.Hour

// Traits says what DynamoDB Streams lacks.
func Traits() model.Traits {
	return model.Traits{
		NoHashKeys: true, NoLag: true, NoFanOut: true, ScarceListings: true, RollsOver: true, Lingers: true,
		Precision: time.Second,
	}
}

// Source implements [source.Source] for one table's stream.
type Source struct {
	client   *client
	surveyor *surveyor
	config   source.Config
}

// New returns a Source. It does no I/O.
func New(clients *awscall.Clients, ref model.StreamRef, config source.Config) *Source {
	c := &client{clients: clients, ref: ref}
	return &Source{client: c, surveyor: &surveyor{client: c}, config: config}
}

// WithConfig returns a Source that reads the same stream in another way.
func (s *Source) WithConfig(config source.Config) source.Source {
	other := *s
	other.config = config
	return &other
}

// Traits says what DynamoDB Streams lacks.
func (*Source) Traits() model.Traits { return Traits() }

// Clock returns DynamoDB's clock, as the replies for this stream have shown it.
func (s *Source) Clock() *source.Clock { return &s.client.clock }

// Ping describes the table. A listing would draw on the few calls that the whole fleet shares.
func (s *Source) Ping(ctx context.Context) (mark string, err error) {
	_, err = s.Describe(ctx)
	return "", err
}

// Describe is of the table's latest stream, or of the one that was named by its ARN.
func (s *Source) Describe(ctx context.Context) (source.Description, error) {
	d, err := s.client.describe(ctx)
	if err == nil {
		s.client.followed.CompareAndSwap(nil, new(d.Stream(s.client.ref.Name)))
	}
	return d, err
}

// Follow says which of the table's streams is listed and read. Until then it is the first that was described.
func (s *Source) Follow(stream model.Stream) { s.client.followed.Store(&stream) }

func (s *Source) followed(ctx context.Context) (model.Stream, error) {
	if s.client.followed.Load() == nil {
		_, err := s.Describe(ctx)
		if err != nil {
			return model.Stream{}, err
		}
	}
	return *s.client.followed.Load(), nil
}

// Successor describes the table's next stream.
func (s *Source) Successor(ctx context.Context) (source.Description, bool, error) {
	stream, err := s.followed(ctx)
	if err != nil || s.client.ref.Label != "" {
		return source.Description{}, false, err
	}
	return s.client.successor(ctx, stream)
}

// Prepare has nothing to do.
func (*Source) Prepare(context.Context, string, int) error { return nil }

// List returns every shard that has not expired.
func (s *Source) List(ctx context.Context) ([]model.Shard, error) {
	stream, err := s.followed(ctx)
	if err != nil {
		return nil, err
	}
	return s.client.list(ctx, stream)
}

// Survey brings what is remembered of the shards up to date, with a few calls.
func (s *Source) Survey(ctx context.Context, ended []string) (source.Survey, error) {
	stream, err := s.followed(ctx)
	if err != nil {
		return source.Survey{}, err
	}
	return s.surveyor.survey(ctx, stream, ended)
}

// OpenAt returns none, since no listing says when a shard closed.
func (*Source) OpenAt(context.Context, time.Time) ([]model.Shard, error) { return nil, nil }

// Exists asks about one shard, which a listing may have left out.
func (s *Source) Exists(ctx context.Context, shardID string) (source.Existence, error) {
	stream, err := s.followed(ctx)
	if err != nil {
		return source.Unanswered, err
	}
	return s.client.exists(ctx, stream, shardID)
}

// Open returns a reader of one shard. It does no I/O, and is for a Source that has described or follows a stream.
func (s *Source) Open(spec source.ReadSpec) source.Reader {
	if spec.Stream.ARN == "" {
		spec.Stream = *s.client.followed.Load()
	}
	return newReader(s.client, s.config, spec)
}
