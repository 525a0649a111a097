package awscall

import (
	"crypto/tls"
	"errors"
	"net/http"
	"regexp"
	"strings"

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

// ErrNotReady marks a consumer or table that has been on its way to ACTIVE for unusually long.
var ErrNotReady = errors.New("it is not active")

const (
	registerConsumer = "kinesis:RegisterStreamConsumer"
	createTable      = "dynamodb:CreateTable"
	invalidSignature = "InvalidSignature"
)

// The remedies for a denial.
const (
	grantPermission  = "grant the IAM permission"
	renewCredentials = "check or renew the AWS credentials"
	enableService    = "check that the account is active and may use this service in this region"
	enableKey        = "check that the stream's KMS key is enabled and grant kms:Decrypt on it"
)

// denials has the remedy for each shortCode that means Denied.
var denials = map[string]string{
	"AccessDenied":               grantPermission,
	"NotAuthorized":              grantPermission,
	"ExpiredToken":               renewCredentials,
	"IncompleteSignature":        renewCredentials,
	"InvalidClientTokenId":       renewCredentials,
	"MissingAuthenticationToken": renewCredentials,
	"SignatureDoesNotMatch":      renewCredentials,
	"UnrecognizedClient":         renewCredentials,
	"OptInRequired":              enableService,
	"SubscriptionRequired":       enableService,
	"KMSAccessDenied":            enableKey,
	"KMSDisabled":                enableKey,
	"KMSInvalidState":            enableKey,
	"KMSNotFound":                enableKey,
	"KMSOptInRequired":           enableKey,
}

// KindOf returns the kind of a failed call. Any other error is Transient.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Kind
	}
	return classify(err)
}

// Doubtful reports whether an error means that something is set up wrongly only if it lasts.
func Doubtful(err error) bool {
	call, ok := errors.AsType[*Error](err)
	if errors.Is(err, ErrNotReady) {
		return true
	}
	if !ok {
		return false
	}
	switch call.Kind {
	case Credentials, Full:
		return true
	case Missing:
		// A table that has just become active may not be found by calls on its rows.
		return strings.HasPrefix(call.Action, "dynamodb:") && call.Action != "dynamodb:DescribeTable" && !call.Source
	case Transient:
		return unexplainedRefusal(call.Err)
	}
	return false
}

// unexplainedRefusal is for an error of no known kind. No list of codes is complete, so any reply that blames
// the request counts, be it AWS's or a proxy's. So does a server whose certificate the client refuses.
func unexplainedRefusal(err error) bool {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return true
	}
	api, coded := errors.AsType[smithy.APIError](err)
	serversFault := coded && api.ErrorFault() == smithy.FaultServer
	code := status(err)
	timedOut := code == http.StatusRequestTimeout || shortCode(err) == "RequestTimeout"
	return code >= http.StatusMultipleChoices && code < http.StatusInternalServerError && !serversFault && !timedOut
}

// passingLimit matches the words for a limit on the rate of calls, or on creations at once.
var passingLimit = regexp.MustCompile(`(?i)rate exceeded| simultaneous| concurrent| creating| being created`)

// classify has the codes whose meaning depends on the operation.
func (t Target) classify(err error) Kind {
	kind := classify(err)
	creates := t.Action == registerConsumer || t.Action == createTable
	if kind == Throttled && creates && shortCode(err) == "LimitExceeded" && !passingLimit.MatchString(Message(err)) {
		return Full
	}
	return kind
}

func classify(err error) Kind {
	if err == nil {
		return Transient
	}
	// The SDK has no type for this. Any code inside is the credential provider's, not the service's.
	if strings.Contains(err.Error(), "get identity: ") {
		return Credentials
	}
	code := shortCode(err)
	_, throttled := retry.DefaultThrottleErrorCodes[Code(err)]
	switch {
	case throttled, code == "KMSThrottling", status(err) == http.StatusTooManyRequests:
		return Throttled
	case denials[code] != "":
		return Denied
	// A skewed clock has this code too, and the SDK corrects for the skew by the next call.
	case code == invalidSignature && (misaddressed(err) || strings.Contains(Message(err), "does not match")):
		return Denied
	}
	switch code {
	case "ResourceNotFound":
		return Missing
	case "InvalidArgument", "Validation":
		return Invalid
	case "ResourceInUse":
		return InUse
	case "ExpiredIterator", "ExpiredNextToken":
		return Expired
	case "ConditionalCheckFailed":
		return ConditionFailed
	}
	return Transient
}

// misaddressed reports whether a request was signed for another region or service than the one that it reached.
func misaddressed(err error) bool { return strings.Contains(Message(err), "should be scoped") }
