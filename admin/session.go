package admin

import (
	"cmp"
	"context"
	"errors"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate"
	"github.com/kinlease/kinlease/internal/operate/typed"
)

// session is what one call works with. It may be used again after close, which only ends its idle connections.
type session struct {
	client *Client
	app    *operate.App
	stream *operate.Stream // the first that was named, if any was
	// byRegion has the SDK's clients for the streams whose ARNs name a region, and under "" for the others.
	byRegion map[string]*awscall.Clients
}

// open does no I/O. Its error is ready for the caller.
func (c *Client) open(ctx context.Context, streams ...string) (*session, error) {
	s := &session{client: c, byRegion: map[string]*awscall.Clients{}}
	opened, err := s.openStreams(ctx, streams)
	if err != nil {
		return nil, wrap(err)
	}
	var region string
	s.stream = cmp.Or(opened...)
	if s.stream != nil {
		region = s.stream.Region
	}
	clients, err := s.connect(ctx, region)
	if err != nil {
		return nil, wrap(err)
	}
	s.app = operate.NewApp(c.app, clients)
	return s, nil
}

func (s *session) openStreams(ctx context.Context, namesOrARNs []string) (streams []*operate.Stream, err error) {
	for _, nameOrARN := range namesOrARNs {
		ref, err := model.ParseStreamRef(typed.Clean(nameOrARN))
		if err != nil {
			return nil, err
		}
		clients, err := s.connect(ctx, ref.Region)
		if err != nil {
			return nil, err
		}
		streams = append(streams, operate.NewStream(clients, ref))
	}
	return streams, nil
}

func (s *session) connect(ctx context.Context, streamRegion string) (*awscall.Clients, error) {
	clients := s.byRegion[streamRegion]
	if clients != nil {
		return clients, nil
	}
	if s.client.config.Region == "" && streamRegion == "" {
		return nil, errors.New("no AWS region is set: set Region in the aws.Config, or give the stream's ARN")
	}
	clients, err := awscall.Connect(ctx, awscall.Given{Config: &s.client.config}, streamRegion)
	if err == nil {
		s.byRegion[streamRegion] = clients
	}
	return clients, err
}

func (s *session) close() {
	for _, clients := range s.byRegion {
		clients.Close()
	}
}
