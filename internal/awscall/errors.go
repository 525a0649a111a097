package awscall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
)

// Kind sorts failures by what a caller should do about them.
type Kind int

// The kinds of failure.
const (
	Transient Kind = iota // the call may or may not have been applied
	Throttled
	Denied // permissions, credentials or a KMS key
	Missing
	Invalid
	InUse
	Expired // an iterator or a paging token
	ConditionFailed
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
}

// Failed describes err, the outcome of a call that began at the given time.
func (t Target) Failed(began time.Time, err error) error {
	// Every call is made with one SDK attempt, so this wrapper says nothing.
	if exhausted, ok := errors.AsType[*retry.MaxAttemptsError](err); ok {
		err = exhausted.Err
	}
	return &Error{Target: t, Kind: classify(err), Began: began, Err: err}
}

func (e *Error) Unwrap() error { return e.Err }

func (e *Error) Error() string {
	cause := e.Err.Error()
	if api, ok := errors.AsType[smithy.APIError](e.Err); ok {
		cause = api.ErrorCode() + ": " + api.ErrorMessage()
	}
	text := fmt.Sprintf("%s on %s: %s", e.Action, e.Resource, cause)
	if remedy := e.remedy(); remedy != "" {
		text += " (" + remedy + ")"
	}
	return text
}

func (e *Error) remedy() string {
	code := Code(e.Err)
	switch {
	case e.Kind == Denied && strings.HasPrefix(code, "KMS"):
		return "check that the stream's KMS key is enabled and grant kms:Decrypt on it"
	case e.Kind == Denied && strings.HasPrefix(code, "AccessDenied"):
		return "grant the IAM permission " + e.Action + "; `kinlease iam-policy` prints all that are needed"
	case e.Kind == Denied:
		return "check or renew the AWS credentials"
	case e.Kind == Missing:
		return "create it, or check its name, region and account"
	case e.Kind == Throttled && strings.HasPrefix(e.Action, "dynamodb:"):
		return "throttled: raise the table's capacity, or commit less often"
	case e.Kind == Throttled:
		return "throttled: others share this quota"
	}
	return ""
}

// KindOf returns the kind of a failed call. Any other error is Transient.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Kind
	}
	return classify(err)
}

// Code returns the AWS error code in err, or "".
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

func classify(err error) Kind {
	switch Code(err) {
	case "ProvisionedThroughputExceededException", "LimitExceededException", "ThrottlingException",
		"Throttling", "RequestLimitExceeded", "KMSThrottlingException":
		return Throttled
	case "AccessDeniedException", "AccessDenied", "UnrecognizedClientException", "InvalidClientTokenId",
		"ExpiredTokenException", "ExpiredToken", "MissingAuthenticationTokenException", "SignatureDoesNotMatch",
		"KMSAccessDeniedException", "KMSDisabledException", "KMSInvalidStateException",
		"KMSNotFoundException", "KMSOptInRequired":
		return Denied
	case "InvalidSignatureException":
		// A skewed clock has the same code, and the SDK corrects for that by the next call.
		if strings.Contains(err.Error(), "does not match") {
			return Denied
		}
	case "ResourceNotFoundException":
		return Missing
	case "InvalidArgumentException", "ValidationException":
		return Invalid
	case "ResourceInUseException":
		return InUse
	case "ExpiredIteratorException", "ExpiredNextTokenException":
		return Expired
	case "ConditionalCheckFailedException":
		return ConditionFailed
	}
	// The SDK has no type for "no credentials could be found".
	if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) &&
		strings.Contains(err.Error(), "get identity: ") {
		return Denied
	}
	return Transient
}
