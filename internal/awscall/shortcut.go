package awscall

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// patternLife is how soon the SDK is asked again for the endpoint and the clock's skew.
const patternLife = time.Minute

// Shortcut repeats one operation on one resource without the SDK's middleware,
// which costs some 250 allocations a call. It copies the endpoint and headers of
// a request that the SDK made, and signs with the client's own signer and
// credentials. Any outcome but a plain success is handed to the SDK to judge.
//
// It is safe for concurrent use. The zero value leaves every call to the SDK.
type Shortcut struct {
	signer      v4.HTTPSigner
	credentials aws.CredentialsProvider
	pattern     atomic.Pointer[pattern]
}

// pattern is what the requests of a Shortcut have in common.
type pattern struct {
	url                        url.URL
	host                       string
	header                     http.Header
	accessKey, region, service string // the endpoint may depend on the key's account
	learned, signed            time.Time
}

// KinesisShortcut returns a Shortcut for a client with these options.
func KinesisShortcut(o *kinesis.Options) *Shortcut {
	if observed(len(o.APIOptions), o.ClientLogMode, o.Interceptors, o.TracerProvider, o.MeterProvider) {
		return &Shortcut{}
	}
	return &Shortcut{signer: o.HTTPSignerV4, credentials: o.Credentials}
}

// DynamoDBShortcut returns a Shortcut for a client with these options.
func DynamoDBShortcut(o *dynamodb.Options) *Shortcut {
	if observed(len(o.APIOptions), o.ClientLogMode, o.Interceptors, o.TracerProvider, o.MeterProvider) {
		return &Shortcut{}
	}
	return &Shortcut{signer: o.HTTPSignerV4, credentials: o.Credentials}
}

// observed reports whether the user has put anything into the SDK that should see every call.
func observed(middleware int, logs aws.ClientLogMode, interceptors smithyhttp.InterceptorRegistry,
	tracer tracing.TracerProvider, meter metrics.MeterProvider,
) bool {
	for _, list := range reflect.ValueOf(interceptors).Fields() {
		if list.Kind() != reflect.Slice || list.Len() > 0 {
			return true
		}
	}
	_, untraced := tracer.(*tracing.NopTracerProvider)
	_, unmetered := meter.(metrics.NopMeterProvider)
	return middleware > 0 || logs != 0 || !untraced || !unmetered
}

// Call is one attempt at a Shortcut's operation. It sends one request at most.
type Call struct {
	Client aws.HTTPClient
	// Body is the input in JSON, or nil if only the SDK can encode it.
	Body []byte
	// Accept takes the result from an HTTP 200. If it cannot, it leaves the body for the SDK to read.
	Accept func(*http.Response) bool
	// SDK makes the same call with the SDK, through the given client and without retries.
	SDK func(aws.HTTPClient) error
}

// Do makes the call. The result has gone to either Accept or SDK, and any error is the SDK's.
func (s *Shortcut) Do(ctx context.Context, call Call) error {
	if s.credentials == nil || call.Body == nil {
		return call.SDK(call.Client)
	}
	request := s.request(ctx, call.Body)
	if request == nil {
		return call.SDK(learner{s, call.Client})
	}
	response, err := call.Client.Do(request)
	if err != nil || response.StatusCode != http.StatusOK {
		s.pattern.Store(nil) // it may be what went wrong
	}
	if err == nil {
		defer response.Body.Close()                 //nolint:errcheck // All that matters has been read.
		response.Body = io.NopCloser(response.Body) // the SDK would close it too, unless ctx has ended
		if response.StatusCode == http.StatusOK && call.Accept(response) {
			return nil
		}
	}
	return call.SDK(replay{response, err})
}

// request returns nil if there is no pattern to follow.
func (s *Shortcut) request(ctx context.Context, body []byte) *http.Request {
	p := s.pattern.Load()
	if p == nil || time.Since(p.learned) > patternLife {
		return nil
	}
	target, digest := p.url, sha256.Sum256(body)
	request := (&http.Request{
		Method: http.MethodPost, URL: &target, Host: p.host, Header: maps.Clone(p.header),
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}).WithContext(ctx)
	if !s.sign(request, p, hex.EncodeToString(digest[:]), p.signed.Add(time.Since(p.learned))) {
		return nil
	}
	return request
}

func (s *Shortcut) sign(request *http.Request, p *pattern, digest string, at time.Time) bool {
	credentials, err := s.credentials.Retrieve(request.Context())
	return err == nil && credentials.AccessKeyID == p.accessKey &&
		s.signer.SignHTTP(request.Context(), credentials, request, digest, p.service, p.region, at) == nil
}

var credentialScope = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(.+)/\d{8}/([^/]+)/([^/]+)/aws4_request,`)

// learn returns nil unless the request is JSON, and signing it ourselves gives the SDK's signature.
func (s *Shortcut) learn(request *http.Request) *pattern {
	signature := request.Header.Get("Authorization")
	scope := credentialScope.FindStringSubmatch(signature)
	signed, err := time.Parse("20060102T150405Z", request.Header.Get("X-Amz-Date"))
	if scope == nil || err != nil || !strings.HasPrefix(request.Header.Get("Content-Type"), "application/x-amz-json-") {
		return nil
	}
	twin := request.Clone(request.Context())
	p := &pattern{
		url: *twin.URL, host: twin.Host, header: twin.Header,
		accessKey: scope[1], region: scope[2], service: scope[3], learned: time.Now(), signed: signed,
	}
	if !s.sign(twin, p, v4.GetPayloadHash(request.Context()), signed) || twin.Header.Get("Authorization") != signature {
		return nil
	}
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token", "Amz-Sdk-Invocation-Id", "Amz-Sdk-Request"} {
		p.header.Del(name)
	}
	return p
}

// learner takes the pattern from a request that the service has accepted.
type learner struct {
	shortcut *Shortcut
	next     aws.HTTPClient
}

func (l learner) Do(request *http.Request) (*http.Response, error) {
	p := l.shortcut.learn(request) // before the client can change it
	response, err := l.next.Do(request)
	if err == nil && response.StatusCode == http.StatusOK {
		l.shortcut.pattern.Store(p)
	}
	return response, err
}

// replay gives the SDK the outcome of a request that has been sent already.
type replay struct {
	response *http.Response
	err      error
}

func (r replay) Do(*http.Request) (*http.Response, error) { return r.response, r.err }

// PeekBody reads a response's body, and leaves the SDK the same bytes or the same error.
func PeekBody(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(response.Body)
	if response.Body = io.NopCloser(bytes.NewReader(body)); err != nil {
		response.Body = io.NopCloser(FailedReader{err})
	}
	return body, err
}

// FailedReader stands in for a body whose reading has failed.
type FailedReader struct{ Err error }

func (r FailedReader) Read([]byte) (int, error) { return 0, r.Err }
