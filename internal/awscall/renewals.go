package awscall

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodbstreams"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
)

// renewalMemory outlasts the SDK's longest wait between two attempts at a renewal, which is ten minutes.
const renewalMemory = 11 * time.Minute

// renewals remembers why credentials were last not renewed, and adds the reason to AWS's refusals of them.
//
// The SDK returns no error for a failed renewal. It warns the logger of whichever call came first, and goes on
// with the old credentials even after they expire. So all the clients of a Consumer share one renewals.
type renewals struct {
	failed atomic.Pointer[failedRenewal]
}

type failedRenewal struct {
	at      time.Time
	warning string
}

// watchKinesis returns a copy of a client that keeps its connections and its other options.
func (r *renewals) watchKinesis(client *kinesis.Client) *kinesis.Client {
	options := client.Options()
	options.Logger = sdkLogger{options.Logger, options.ClientLogMode, r}
	options.APIOptions = append(options.APIOptions, r.install)
	return kinesis.New(options, func(o *kinesis.Options) { *o = options })
}

// watchDynamoDB is watchKinesis for DynamoDB.
func (r *renewals) watchDynamoDB(client *dynamodb.Client) *dynamodb.Client {
	options := client.Options()
	options.Logger = sdkLogger{options.Logger, options.ClientLogMode, r}
	options.APIOptions = append(options.APIOptions, r.install)
	return dynamodb.New(options, func(o *dynamodb.Options) { *o = options })
}

// watchStreams is watchKinesis for DynamoDB Streams.
func (r *renewals) watchStreams(client *dynamodbstreams.Client) *dynamodbstreams.Client {
	options := client.Options()
	options.Logger = sdkLogger{options.Logger, options.ClientLogMode, r}
	options.APIOptions = append(options.APIOptions, r.install)
	return dynamodbstreams.New(options, func(o *dynamodbstreams.Options) { *o = options })
}

func (r *renewals) install(stack *middleware.Stack) error {
	return stack.Initialize.Add(r, middleware.After)
}

// ID implements [middleware.InitializeMiddleware].
func (*renewals) ID() string { return "kinlease.renewals" }

// HandleInitialize implements [middleware.InitializeMiddleware].
func (r *renewals) HandleInitialize(
	ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
) (middleware.InitializeOutput, middleware.Metadata, error) {
	out, metadata, err := next.HandleInitialize(ctx, in)
	return out, metadata, r.explain(err)
}

func (r *renewals) explain(err error) error {
	failed := r.failed.Load()
	if failed == nil || denials[shortCode(err)] != renewCredentials {
		return err
	}
	age := time.Since(failed.at)
	if age > renewalMemory {
		return err
	}
	return &staleError{err, fmt.Sprintf("the SDK warned %s ago: %s", age.Round(time.Second), failed.warning)}
}

// staleError is a refusal of credentials that the SDK has failed to renew.
type staleError struct {
	refusal error
	renewal string
}

func (e *staleError) Error() string { return e.refusal.Error() + "; " + e.renewal }
func (e *staleError) Unwrap() error { return e.refusal }

// sdkLogger passes on the SDK's warnings about credentials. It drops the rest unless the SDK's logs were asked
// for, since the SDK warns of every call that is cancelled in mid-reply.
type sdkLogger struct {
	configured logging.Logger
	mode       aws.ClientLogMode
	renewals   *renewals
}

func (l sdkLogger) Logf(class logging.Classification, format string, args ...any) {
	aboutCredentials := class == logging.Warn && strings.Contains(strings.ToLower(format), "credential")
	if aboutCredentials {
		l.renewals.failed.Store(&failedRenewal{time.Now(), fmt.Sprintf(format, args...)})
	}
	if aboutCredentials || l.mode != 0 {
		l.configured.Logf(class, format, args...)
	}
}

// WithContext implements [logging.ContextLogger], in case the configured logger does.
func (l sdkLogger) WithContext(ctx context.Context) logging.Logger {
	l.configured = logging.WithContext(ctx, l.configured)
	return l
}
