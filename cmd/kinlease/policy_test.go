package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	ordersARN   = "arn:aws:kinesis:us-east-1:000000000000:stream/orders"
	tablePrefix = "arn:aws:dynamodb:us-east-1:000000000000:table/"
)

func printPolicy(t *testing.T, flags ...string) policy {
	t.Helper()
	res := offline(append([]string{"iam-policy", "--app", rig.App, "--stream", ordersARN}, flags...)...)
	require.Zero(t, res.code, res.stderr)
	return decode[policy](t, res.stdout)
}

// request is a call as IAM would see it.
type request struct{ action, resource, leadingKey string }

func asRequest(t *testing.T, c fake.Call) request {
	type attribute struct{ S string }
	body := decode[struct {
		ConsumerARN, ConsumerName            string
		Key, Item, ExpressionAttributeValues map[string]attribute
	}](t, string(c.Body))
	r := request{action: strings.ToLower(string(c.Service)) + ":" + c.Operation, resource: kinesis.StreamARN(c.Stream)}
	switch {
	case c.Service == fake.DynamoDBStreams:
		r = request{action: "dynamodb:" + c.Operation, resource: tablePrefix + c.Table + "/stream/label"}
	case c.Operation == "Query":
		r.resource, r.leadingKey = tablePrefix+c.Table, body.ExpressionAttributeValues[":v0"].S
	case c.Service == fake.DynamoDB:
		r.resource, r.leadingKey = tablePrefix+c.Table, body.Key["app"].S+body.Item["app"].S
	case body.ConsumerARN != "":
		r.resource = body.ConsumerARN
	case c.Operation == "DescribeStreamConsumer":
		r.resource += "/consumer/" + body.ConsumerName
	}
	return r
}

// assertExact requires the policy to allow every call, and every pair of action and resource in it to be called.
func assertExact(t *testing.T, p policy, calls []fake.Result) {
	t.Helper()
	unallowed := map[request]bool{}
	for _, call := range calls {
		if call.Operation != fake.SubscriptionEvent {
			unallowed[asRequest(t, call.Call)] = true
		}
	}
	for _, s := range p.Statement {
		keys := s.Condition["ForAllValues:StringEquals"]["dynamodb:LeadingKeys"]
		for _, resource := range s.Resource {
			pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(resource), `\*`, ".*") + "$")
			for _, action := range s.Action {
				used := false
				for r := range unallowed {
					if r.action == action && pattern.MatchString(r.resource) && (keys == nil || slices.Contains(keys, r.leadingKey)) {
						used, unallowed[r] = true, false
					}
				}
				assert.True(t, used, "%s on %s is allowed and never called", action, resource)
			}
		}
	}
	for r, missing := range unallowed {
		assert.False(t, missing, "%+v is called and not allowed", r)
	}
}

// liveALife takes a fleet through everything that makes the library call AWS.
func (w *world) liveALife(options ...kinlease.Option) {
	options = append(options, kinlease.WithScanInterval(time.Second))
	require.NoError(w.T, w.Kinesis.SetRetention(rig.Stream, 30*time.Second))
	leader := w.Start("leader", options...)
	w.Settle(2)
	follower := w.Start("follower", options...)
	w.Settle(2)
	w.Put(10)
	w.split(0)
	w.Settle(3)

	leader.Kill()
	w.Settle(3)
	blind := w.Start("blind", options...)
	w.Settle(3)
	heal := w.Break(fake.Fault{Error: fake.Error{Code: "KMSAccessDeniedException"}}, func(c fake.Call) bool {
		return c.Caller == blind.Name && (c.Operation == "GetRecords" || strings.HasPrefix(c.Operation, "SubscribeToShard"))
	})
	w.Until(time.Minute, "the client that cannot read has given up its shards", func() bool { return blind.Holds() == 0 })
	time.Sleep(rig.MaxAge)
	heal()
	w.Settle(3)
	require.NoError(w.T, blind.Shutdown(context.Background()))

	expired := w.Calls(func(r fake.Result) bool { return r.Operation == "DeleteItem" && strings.HasSuffix(r.Table, "leases") })
	w.Until(time.Minute, "the expired parent's lease is deleted", func() bool { return len(expired()) > 0 })
	w.Put(10)
	w.AwaitAll(time.Minute)
	require.NoError(w.T, follower.Stop())
	w.consume(append(options, kinlease.WithStopPosition(kinlease.Latest()))...)
}

func TestPolicyIsWhatConsumersCall(t *testing.T) {
	for name, arrange := range map[string]func(*world) ([]string, []kinlease.Option){
		"polling": func(*world) ([]string, []kinlease.Option) { return nil, nil },
		"fan-out": func(*world) ([]string, []kinlease.Option) {
			return []string{"--fan-out", "reader"}, []kinlease.Option{kinlease.WithEnhancedFanOut("reader")}
		},
		"a consumer and tables made beforehand": func(w *world) ([]string, []kinlease.Option) {
			tables := []string{"--clients-table", "our-clients", "--leases-table", "our-leases"}
			w.ok(append(tables, "create-tables")...)
			reply := w.Kinesis.Handle(kinesis.Parse("RegisterStreamConsumer", fmt.Appendf(nil, `{"StreamARN":%q,"ConsumerName":"reader"}`, ordersARN)))
			body, err := io.ReadAll(reply.Body)
			require.NoError(w.T, err)
			arn := decode[struct{ Consumer struct{ ConsumerARN string } }](w.T, string(body)).Consumer.ConsumerARN
			return append(tables, "--no-table-creation", "--fan-out", arn), []kinlease.Option{
				kinlease.WithTables("our-clients", "our-leases"), kinlease.WithoutTableCreation(), kinlease.WithEnhancedFanOut(arn),
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 2, func(t *testing.T, w *world) {
				flags, options := arrange(w)
				calls := w.Calls(func(fake.Result) bool { return true })
				w.liveALife(options...)
				assertExact(t, printPolicy(t, flags...), calls())
			}, func(o *fake.Options) { o.Kinesis.UnmarkedLastEvent = true }) // so that fan-out has to poll
		})
	}
}

func TestPolicyIsWhatOperatorsCall(t *testing.T) {
	harlow := []string{"--from", "harlow", "--old-app", "old", "--old-table", "harlow"}
	kcl := []string{"--from", "kcl", "--old-app", "old"}
	run := func(args ...string) func(*world, string) { return func(w *world, _ string) { w.ok(args...) } }
	for name, test := range map[string]struct {
		flags []string
		// act is given the sequence number of a record of shard 1 that no client has read.
		act func(w *world, unread string)
	}{
		"status": {act: run("status")},
		"export": {act: run("export")},
		"tail":   {act: func(w *world, unread string) { w.ok("tail", "--shard", "1", "--from", "at:"+unread, "--no-follow") }},
		"skip":   {act: func(w *world, unread string) { w.ok(skipping(1, unread)...) }},
		"pause":  {act: run("pause", "--shard", "1")},
		"resume": {act: func(w *world, _ string) { w.run("resume", "--shard", "1") }},
		"forget": {act: func(w *world, _ string) {
			w.ok("forget", "--yes")
			require.Zero(w.T, w.runOnAll("forget", "--yes").code)
		}},
		"import kcl":    {kcl, run(append([]string{"import", "--yes"}, kcl...)...)},
		"import harlow": {harlow, run(append([]string{"import", "--yes", "--old-app-stopped"}, harlow...)...)},
		"create-tables": {act: func(w *world, _ string) { w.ok("create-tables"); w.ok("create-tables", "--tag", "a=b") }},
		"check":         {act: run("check")},
		"check fan-out": {[]string{"--fan-out", "reader"}, run("check", "--fan-out", "reader")},
		"reset in place": {[]string{"--no-table-creation"}, func(w *world, unread string) {
			w.ok("reset", "--shard", "1", "--to", "at:"+unread, "--yes")
		}},
		"reset into new tables": {act: func(w *world, _ string) {
			file := w.export()
			w.dynamo("DeleteTable", row{"TableName": rig.ClientsTable})
			w.dynamo("DeleteTable", row{"TableName": rig.LeasesTable})
			w.ok("reset", "--to-file", file, "--yes")
			w.ok("reset", "--to", "oldest", "--yes")
		}},
	} {
		verb, _, _ := strings.Cut(name, " ")
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(t *testing.T, w *world) {
				w.split(0)
				time.Sleep(25 * time.Hour) // an expired parent is asked after
				a, b := w.put(1, "a")["a"], w.put(2, "b")["b"]
				w.oldTable("old", "leaseKey", kclLease(1, a, 0), kclLease(2, b, 0))
				w.oldTable("harlow", "namespace shard_id", harlowRow(1, a), harlowRow(2, b))
				if !slices.Contains([]string{"import", "create-tables", "check"}, verb) {
					crashed := w.Start("crashed")
					time.Sleep(5 * time.Second)
					crashed.Kill()
				}
				unread := w.put(1, "unread")["unread"]
				if verb == "resume" { // it finds out whether a reset is still under way
					w.ok("pause", "--shard", "1")
					w.Start("running")
					time.Sleep(time.Second)
					w.killedAfter(2, "reset", "--to", "oldest", "--yes")
					w.Clients()[1].Kill()
				}
				// A write that is repeated is settled by a read. Meanwhile a reset or an import beats.
				var lost atomic.Bool
				w.Break(fake.Fault{Break: fake.ReplySilence}, func(c fake.Call) bool {
					return isWrite(c) && c.Operation == "UpdateItem" && c.Table == "app-leases" && !lost.Swap(true)
				})
				calls := w.Calls(func(r fake.Result) bool { return r.Caller == operator })
				test.act(w, unread)
				assertExact(t, printPolicy(t, append([]string{"--for", verb}, test.flags...)...), calls())
			})
		})
	}
}

func TestPolicyResources(t *testing.T) {
	const (
		refunds = "arn:aws:kinesis:us-east-1:444455556666:stream/refunds"
		key     = "arn:aws:kms:us-east-1:444455556666:key/1234-abcd"
		clients = "arn:aws:dynamodb:eu-west-1:111122223333:table/fleet"
		leases  = "arn:aws:dynamodb:eu-north-1:777788889999:table/leases"
	)
	resources := map[string][]string{}
	for _, s := range printPolicy(t, "--stream", refunds, "--kms-key", key, "--fan-out", "reader", "--app", "a${b}",
		"--region", "eu-west-1", "--table-account", "111122223333", "--clients-table", "fleet", "--leases-table", leases).Statement {
		resources[s.Sid] = s.Resource
		if strings.HasSuffix(s.Sid, "Rows") {
			assert.Equal(t, []string{"a${$}{b}"}, s.Condition["ForAllValues:StringEquals"]["dynamodb:LeadingKeys"])
		}
	}
	assert.Equal(t, map[string][]string{
		"ReadStreams": {ordersARN, refunds}, "RegisterConsumer": {ordersARN, refunds}, "DecryptRecords": {key},
		"FindConsumer":  {ordersARN + "/consumer/*", refunds + "/consumer/*"},
		"Subscribe":     {ordersARN + "/consumer/reader:*", refunds + "/consumer/reader:*"},
		"PrepareTables": {leases, clients}, "ClientRows": {clients}, "LeaseRows": {leases},
	}, resources)
}
