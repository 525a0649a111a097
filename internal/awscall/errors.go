package awscall

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Error is a failed call. Its text names the action, the resource and, where
// there is one, the remedy.
type Error struct {
	Target
	Kind  Kind
	Began time.Time
	Err   error
}

// Target says what a call does, and to what.
type Target struct {
	Action   string // as IAM spells it: "kinesis:GetRecords"
	Resource string // for people: `stream "orders"`
	// IfMissing is the remedy for a resource that it would not help to create.
	IfMissing string
	// Source means that a DynamoDB action is on a table that is read, and not on one of the application's two.
	Source bool
}

// Failed describes err, the outcome of a call that began at the given time.
func (t Target) Failed(began time.Time, err error) error {
	// Every call is made with one SDK attempt, so this wrapper says nothing.
	if exhausted, ok := errors.AsType[*retry.MaxAttemptsError](err); ok {
		err = exhausted.Err
	}
	return &Error{Target: t, Kind: t.classify(err), Began: began, Err: err}
}

func (e *Error) Unwrap() error { return e.Err }

func (e *Error) Error() string { return e.text(e.cause()) }

// Redacted is the text without what the application's credentials provider, middleware or HTTP client may have said.
func (e *Error) Redacted() string {
	api, answered := errors.AsType[smithy.APIError](e.Err)
	network, unreachable := errors.AsType[*net.OpError](e.Err)
	switch {
	case e.Kind == Credentials:
		return e.text("no credentials could be had")
	case answered:
		return e.text(api.ErrorCode() + ": " + api.ErrorMessage())
	case unreachable:
		return e.text(network.Error())
	}
	return e.text("no usable answer came; the client's log has the cause")
}

func (e *Error) text(cause string) string {
	text := fmt.Sprintf("%s on %s: %s", e.Action, e.Resource, cause)
	remedy := e.remedy()
	if remedy != "" {
		text += " (" + remedy + ")"
	}
	return text
}

func (e *Error) cause() string {
	api, answered := errors.AsType[smithy.APIError](e.Err)
	// Without credentials the answer is their provider's, and only the whole text names the provider.
	if !answered || e.Kind == Credentials {
		return e.Err.Error()
	}
	cause := api.ErrorCode() + ": " + api.ErrorMessage()
	if stale, ok := errors.AsType[*staleError](e.Err); ok {
		cause += "; " + stale.renewal
	}
	return cause
}

func (e *Error) remedy() string {
	code := shortCode(e.Err)
	onTable := strings.HasPrefix(e.Action, "dynamodb:")
	switch {
	case e.Kind == Credentials:
		return renewCredentials
	case e.Kind == Denied && onTable && strings.Contains(strings.ToLower(Message(e.Err)), "kms"):
		return "check that the table's KMS key is enabled and grant kms:Decrypt on it"
	case e.Kind == Denied && denials[code] == grantPermission:
		return grantPermission + " " + e.Action + "; `kinlease iam-policy` prints all that are needed"
	case e.Kind == Denied && code == invalidSignature && misaddressed(e.Err):
		return "check that the region and the endpoint URL belong together"
	case e.Kind == Denied:
		return cmp.Or(denials[code], renewCredentials)
	case e.Kind == Full && e.Action == registerConsumer:
		return "a stream takes only so many fan-out consumers, usually 20: deregister one that is unused, or poll"
	case e.Kind == Full:
		return "the account has too many tables, or is creating too many at once: " +
			"delete some, or share a pair with WithTables"
	case e.Kind == Missing:
		return cmp.Or(e.IfMissing, "create it, or check its name, region and account")
	case e.Kind == Throttled && e.Action == createTable:
		return "throttled: the account is changing too many tables at once"
	case e.Kind == Throttled && onTable && !e.Source:
		return "throttled: raise the table's capacity, or commit less often"
	case e.Kind == Throttled:
		return "throttled: others share this quota"
	case e.Kind == Transient && unexplainedRefusal(e.Err):
		return "if this lasts, check the endpoint URL, the region, any proxy and the host's clock"
	}
	return ""
}

// Code returns the AWS error code in err, or "".
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// shortCode drops the suffix that some services put on the codes that all have in common.
func shortCode(err error) string { return strings.TrimSuffix(Code(err), "Exception") }

// Message returns the words that came with the Code.
func Message(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorMessage()
	}
	return ""
}

// status returns the HTTP status of the reply in err, or 0.
func status(err error) int {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return reply.HTTPStatusCode()
	}
	return 0
}
