package awscall

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/middleware"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// service stands in for Kinesis, with a client of it. Like AWS, it checks signatures and their age.
type service struct {
	t           *testing.T
	client      *kinesis.Client
	shortcut    *Shortcut
	credentials aws.Credentials
	clockAhead  time.Duration
	failure     func() (*http.Response, error) // for the next request
	requests    []*http.Request
}

func newService(t *testing.T, options ...func(*kinesis.Options)) *service {
	s := &service{t: t, credentials: aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", SessionToken: "token"}}
	s.client = kinesis.New(kinesis.Options{
		Region: "eu-west-1", BaseEndpoint: aws.String("http://127.0.0.1:1/a%20path"), HTTPClient: s, Logger: logging.Nop{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return s.credentials, nil }),
	}, options...)
	s.shortcut = KinesisShortcut(new(s.client.Options()))
	return s
}

func (s *service) Do(r *http.Request) (*http.Response, error) {
	s.requests = append(s.requests, r)
	if failure := s.failure; failure != nil {
		s.failure = nil
		return failure()
	}
	body, err := io.ReadAll(r.Body)
	require.NoError(s.t, err)
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	require.NoError(s.t, err)
	twin, digest := r.Clone(r.Context()), sha256.Sum256(body)
	require.NoError(s.t, v4.NewSigner().SignHTTP(r.Context(), s.credentials, twin, hex.EncodeToString(digest[:]), "kinesis", "eu-west-1", at))
	require.Equal(s.t, twin.Header, r.Header)
	if time.Until(at.Add(-s.clockAhead)).Abs() > 5*time.Minute {
		return s.respond(http.StatusBadRequest, `{"__type":"InvalidSignatureException","message":"Signature expired"}`), nil
	}
	return s.respond(http.StatusOK, `{}`), nil
}

func (s *service) respond(status int, body string) *http.Response {
	date := time.Now().Add(s.clockAhead).UTC().Format(http.TimeFormat)
	return &http.Response{StatusCode: status, Header: http.Header{"Date": {date}}, Body: io.NopCloser(strings.NewReader(body))}
}

// call reports whether its one request took the shortcut.
func (s *service) call() (bool, error) {
	before := len(s.requests)
	err := s.shortcut.Do(s.t.Context(), Call{
		Client: s, Body: []byte(`{"ShardIterator":"i"}`), Accept: func(*http.Response) bool { return true },
		SDK: func(via aws.HTTPClient) error {
			_, err := s.client.GetRecords(s.t.Context(), &kinesis.GetRecordsInput{ShardIterator: aws.String("i")}, Kinesis(via))
			return err
		},
	})
	require.Len(s.t, s.requests, before+1)
	return s.requests[before].Header.Get("Amz-Sdk-Invocation-Id") == "", err
}

// expect makes calls that succeed, and checks which of them take the shortcut.
func (s *service) expect(shortcuts ...bool) {
	s.t.Helper()
	for i, want := range shortcuts {
		got, err := s.call()
		require.NoError(s.t, err)
		require.Equal(s.t, want, got, "call %d", i)
	}
}

func TestShortcutSendsWhatTheSDKDoes(t *testing.T) {
	s := newService(t)
	s.expect(false, true, true)

	sdk, ours := s.requests[0], s.requests[2]
	for _, name := range []string{"Authorization", "X-Amz-Date", "Amz-Sdk-Invocation-Id", "Amz-Sdk-Request"} {
		sdk.Header.Del(name)
		ours.Header.Del(name)
	}
	assert.Equal(t, sdk.Header, ours.Header)
	assert.Equal(t, sdk.Method, ours.Method)
	assert.Equal(t, sdk.URL, ours.URL)
	assert.Equal(t, sdk.Host, ours.Host)
	assert.Equal(t, sdk.ContentLength, ours.ContentLength)
}

func TestShortcutFollowsTheCredentials(t *testing.T) {
	s := newService(t)
	s.expect(false, true)
	s.credentials.SessionToken = ""
	s.expect(true)
	s.credentials = aws.Credentials{AccessKeyID: "another", SecretAccessKey: "other", SessionToken: "new"}
	s.expect(false, true)
}

func TestShortcutAsksTheSDKAgainEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.expect(false)
		time.Sleep(patternLife)
		s.expect(true)
		assert.Equal(t, time.Now().UTC().Format("20060102T150405Z"), s.requests[1].Header.Get("X-Amz-Date"))
		time.Sleep(time.Second)
		s.expect(false, true)
	})
}

func TestShortcutKeepsTheSDKsCorrectionOfTheClock(t *testing.T) {
	s := newService(t)
	s.expect(false, true)
	s.clockAhead = time.Hour
	_, err := s.call()
	require.Equal(t, "InvalidSignatureException", Code(err))
	s.expect(false, true)
}

func TestShortcutFailsWithTheSDKsErrors(t *testing.T) {
	s := newService(t)
	s.expect(false, true)
	s.failure = func() (*http.Response, error) {
		return s.respond(http.StatusBadRequest, `{"__type":"ExpiredIteratorException"}`), nil
	}
	took, err := s.call()
	assert.True(t, took)
	require.ErrorAs(t, err, new(*types.ExpiredIteratorException))

	s.expect(false, true)
	reset := errors.New("connection reset")
	s.failure = func() (*http.Response, error) { return nil, reset }
	took, err = s.call()
	assert.True(t, took)
	require.ErrorIs(t, err, reset)
	require.ErrorAs(t, err, new(*smithyhttp.RequestSendError))
	s.expect(false, true)
}

type (
	interceptor struct{}
	tracer      struct{ tracing.NopTracerProvider }
	meter       struct{ metrics.NopMeterProvider }
	// idleSigner signs nothing, while the client's auth scheme keeps the real signer.
	idleSigner struct{}
)

func (interceptor) BeforeTransmit(context.Context, *smithyhttp.InterceptorContext) error { return nil }

func (idleSigner) SignHTTP(_ context.Context, _ aws.Credentials, r *http.Request, _, _, _ string, _ time.Time, _ ...func(*v4.SignerOptions)) error {
	r.Header.Del("Authorization")
	return nil
}

func TestNoShortcutPastWhatTheUserPutIntoTheSDK(t *testing.T) {
	for name, option := range map[string]func(*kinesis.Options){
		"middleware":  kinesis.WithAPIOptions(func(*middleware.Stack) error { return nil }),
		"interceptor": func(o *kinesis.Options) { o.Interceptors.AddBeforeTransmit(interceptor{}) },
		"logs":        func(o *kinesis.Options) { o.ClientLogMode = aws.LogRequest },
		"tracer":      func(o *kinesis.Options) { o.TracerProvider = tracer{} },
		"meter":       func(o *kinesis.Options) { o.MeterProvider = meter{} },
		"auth scheme": func(o *kinesis.Options) {
			o.AuthSchemes, o.HTTPSignerV4 = kinesis.New(kinesis.Options{}).Options().AuthSchemes, idleSigner{}
		},
	} {
		t.Run(name, func(t *testing.T) { newService(t, option).expect(false, false, false) })
	}
}
