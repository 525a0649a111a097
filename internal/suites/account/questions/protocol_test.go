package questions

import (
	"crypto/tls"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/account"
)

func TestTheHTTPVersionAndTheLimitOnStreamsAreReported(t *testing.T) {
	for finding, connect := range map[string]func(*fake.Server) aws.Config{
		`HTTP/2.0, with at most 5 streams`:   func(s *fake.Server) aws.Config { return s.HTTP2Config("", 5) },
		`HTTP/2.0, with at most 250 streams`: func(s *fake.Server) aws.Config { return s.HTTP2Config("", 250) },
		`fake.invalid: HTTP/1.1$`:            func(s *fake.Server) aws.Config { return s.Config("") },
		`127.0.0.1:1: HTTP/1.1$`:             withoutHTTP2,
	} {
		t.Run(finding, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := fake.New(fake.Options{})
				defer server.Close()
				in := &inquiry{config: connect(server), run: account.NewRun()}
				require.NoError(t, in.httpVersion(t.Context()))
				require.Len(t, in.findings, 3)
				for _, found := range in.findings {
					assert.Regexp(t, finding, found)
				}
			})
		})
	}
}

func withoutHTTP2(s *fake.Server) aws.Config {
	config := s.HTTP2Config("", 5)
	config.HTTPClient = config.HTTPClient.(*awshttp.BuildableClient).WithTransportOptions(func(t *http.Transport) {
		t.ForceAttemptHTTP2 = false
		t.TLSNextProto = nil
		t.TLSClientConfig = &tls.Config{RootCAs: t.TLSClientConfig.RootCAs}
	})
	return config
}
