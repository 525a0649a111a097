package awscall

import (
	"cmp"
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
	Denied      // permissions, a KMS key, or credentials that AWS refuses
	Credentials // none could be had
	Full        // no more consumers or tables can be made, for now or for good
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
	// IfMissing is the remedy for a resource that it would not help to create.
	IfMissing string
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
	case e.Kind == Denied && strings.HasPrefix(e.Action, "dynamodb:") && strings.Contains(strings.ToLower(e.Err.Error()), "kms"):
		return "check that the table's KMS key is enabled and grant kms:Decrypt on it"
	case e.Kind == Denied && strings.HasPrefix(code, "KMS"):
		return "check that the stream's KMS key is enabled and grant kms:Decrypt on it"
	case e.Kind == Denied && strings.HasPrefix(code, "AccessDenied"):
		return "grant the IAM permission " + e.Action + "; `kinlease iam-policy` prints all that are needed"
	case e.Kind == Denied, e.Kind == Credentials:
		return "check or renew the AWS credentials"
	case e.Kind == Full && e.Action == registerConsumer:
		return "a stream takes only so many fan-out consumers, usually 20: deregister one that is unused, or poll"
	case e.Kind == Full:
		return "the account has too many tables, or is creating too many at once: delete some, or share a pair with WithTables"
	case e.Kind == Missing:
		return cmp.Or(e.IfMissing, "create it, or check its name, region and account")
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

// Doubtful reports whether an error means that something is set up wrongly only if it lasts.
func Doubtful(err error) bool {
	call, ok := errors.AsType[*Error](err)
	// A table that has just become active may not be found by calls on its rows.
	newTable := ok && call.Kind == Missing && strings.HasPrefix(call.Action, "dynamodb:") && call.Action != "dynamodb:DescribeTable"
	return newTable || ok && (call.Kind == Credentials || call.Kind == Full) || errors.Is(err, ErrNotReady)
}

// ErrNotReady marks a consumer or table that has been on its way to ACTIVE for unusually long.
var ErrNotReady = errors.New("it is not active")

const registerConsumer = "kinesis:RegisterStreamConsumer"

// classify has the codes whose meaning depends on the operation.
func (t Target) classify(err error) Kind {
	kind := classify(err)
	if kind == Throttled && Code(err) == "LimitExceededException" && (t.Action == registerConsumer || t.Action == "dynamodb:CreateTable") {
		return Full
	}
	return kind
}

func classify(err error) Kind {
	// The SDK has no type for this. Any code inside is the credential provider's, not the service's.
	if err != nil && strings.Contains(err.Error(), "get identity: ") {
		return Credentials
	}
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
	return Transient
}
