package rig

import (
	"bytes"
	"slices"

	"github.com/kinlease/kinlease/internal/fake"
)

// Match selects calls to AWS.
type Match = func(fake.Call) bool

// AnyCall matches every call.
func AnyCall(fake.Call) bool { return true }

// To matches the calls to a service.
func To(service fake.Service) Match { return func(c fake.Call) bool { return c.Service == service } }

// Between matches one client's calls to a service.
func Between(client string, service fake.Service) Match {
	return func(c fake.Call) bool { return c.Caller == client && c.Service == service }
}

// Calling matches calls by their operation or their Purpose.
func Calling(names ...string) Match {
	return func(c fake.Call) bool {
		return slices.Contains(names, c.Operation) || slices.Contains(names, Purpose(c))
	}
}

// IsFetch matches the calls that bring records, by either transport.
var IsFetch = Calling("GetRecords", "SubscribeToShard", fake.SubscriptionEvent)

// IsWrite matches the calls that change a row.
func IsWrite(c fake.Call) bool {
	return c.Operation == "PutItem" || c.Operation == "UpdateItem" || c.Operation == "DeleteItem"
}

// Mentions reports whether a call's body has the text in it.
func Mentions(c fake.Call, text string) bool { return bytes.Contains(c.Body, []byte(text)) }

// Purpose names a write by what it is for, and any other call by its operation.
func Purpose(c fake.Call) string {
	switch {
	case !IsWrite(c):
		return c.Operation
	case c.Operation == "DeleteItem":
		return "delete"
	case c.Table == LeasesTable && Mentions(c, "#released_epoch"):
		return "release"
	case c.Table == LeasesTable && Mentions(c, "#kind"):
		return "claim"
	case c.Table == LeasesTable:
		return "checkpoint"
	case Mentions(c, "#beat"):
		return "heartbeat"
	case Mentions(c, "fleet#client#"):
		return "register"
	case Mentions(c, "#holder"):
		return "elect"
	case Mentions(c, "fleet#leader"):
		return "announce"
	case Mentions(c, "stream#"):
		return "stream"
	}
	return "plan"
}

// Calls collects the results that match, from now on.
func (r *Rig) Calls(match func(fake.Result) bool) (sofar func() []fake.Result) {
	var results List[fake.Result]
	r.Observe(func(result fake.Result) {
		if match(result) {
			results.Add(result)
		}
	})
	return results.All
}

// CallsMatching is Calls for a Match, which sees only the request.
func (r *Rig) CallsMatching(match Match) (sofar func() []fake.Result) {
	return r.Calls(func(result fake.Result) bool { return match(result.Call) })
}
