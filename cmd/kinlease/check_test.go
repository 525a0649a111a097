package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

var denial = fake.Fault{Error: fake.Error{Code: "AccessDeniedException"}}

func failures(output string) []string {
	return slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return !strings.HasPrefix(line, "FAIL") })
}

func TestCheckOfARunningApplication(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.put(0, "a1")
		w.consume()
		before := w.DB.Dump()
		assert.Equal(t, `ok        kinesis:DescribeStreamSummary on stream "orders"
ok        stream "orders": it is ACTIVE; open shards: 1, retention: 24h
ok        kinesis:ListShards on stream "orders"
ok        kinesis:GetShardIterator on stream "orders"
ok        kinesis:GetRecords on stream "orders"
ok        dynamodb:DescribeTable on table "app-clients"
ok        dynamodb:GetItem on table "app-clients"
ok        dynamodb:Query on table "app-clients"
ok        dynamodb:UpdateItem on table "app-clients"
ok        dynamodb:DeleteItem on table "app-clients"
ok        dynamodb:PutItem on table "app-clients"
ok        dynamodb:DescribeTable on table "app-leases"
ok        dynamodb:GetItem on table "app-leases"
ok        dynamodb:Query on table "app-leases"
ok        dynamodb:UpdateItem on table "app-leases"
ok        dynamodb:DeleteItem on table "app-leases"
ok        positions in stream "orders": a client resumes from them
`, w.ok("check"))
		assert.Equal(t, before, w.DB.Dump())
	})
}

func TestCheckNamesEachMissingPermissionOfAClientsPolicy(t *testing.T) {
	for _, flags := range [][]string{nil, {"--fan-out", "reader"}} {
		for _, hasRun := range []bool{false, true} {
			inWorld(t, 1, func(t *testing.T, w *world) {
				if hasRun {
					w.consume(rig.FanOut)
				}
				before := w.DB.Dump()
				w.ok(append(flags, "check")...)
				for _, s := range printPolicy(t, flags...).Statement {
					for _, action := range s.Action {
						if hasRun && (action == "dynamodb:CreateTable" || action == "kinesis:RegisterStreamConsumer") {
							continue // no longer needed
						}
						if flags != nil && action == "kinesis:GetRecords" {
							continue // only a warning
						}
						for _, resource := range s.Resource {
							heal := w.Break(denial, func(c fake.Call) bool {
								r := asRequest(t, c)
								return r.action == action && (c.Service == fake.Kinesis || r.resource == resource)
							})
							res := w.run(append(flags, "check")...)
							heal()
							assert.Equal(t, exitFailure, res.code, action)
							require.Len(t, failures(res.stdout), 1, res.stdout)
							assert.Contains(t, failures(res.stdout)[0], "grant the IAM permission "+action)
						}
					}
				}
				assert.Equal(t, before, w.DB.Dump())
				if !hasRun && flags != nil {
					assert.Contains(t, w.ok(append(flags, "check")...), "the first client registers it")
				}
			})
		}
	}
}

func TestCheckNamesEveryMissingPermissionAtOnce(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.Break(denial, rig.AnyCall)
		assert.Len(t, failures(w.run("check").stdout), 15)
	})
}

func TestCheckTakesNoShardFromItsSubscriber(t *testing.T) {
	for answer, verdict := range map[kinesis.DryRunAnswer]string{
		kinesis.DryRunIgnored: "unproven", kinesis.DryRunLooksUp: "unproven", kinesis.DryRunPermissionOnly: "ok",
	} {
		inWorld(t, 1, func(t *testing.T, w *world) {
			w.Start("one", rig.FanOut)
			time.Sleep(10 * time.Second)
			renewals := w.Calls(func(r fake.Result) bool { return r.Operation == "SubscribeToShard" && r.Caller == "one" })
			assert.Contains(t, unwrapped(w.ok("check", "--fan-out", "reader")), verdict+" kinesis:SubscribeToShard")
			time.Sleep(10 * time.Second)
			assert.Empty(t, renewals())
		}, func(o *fake.Options) { o.Kinesis.DryRun = answer })
	}
}

func TestAServerErrorLeavesTheDryRunOfASubscriptionUnproven(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.consume(rig.FanOut)
		heal := w.Break(rig.ServerError, rig.Calling("SubscribeToShard"))
		output := unwrapped(w.ok("check", "--fan-out", "reader"))
		assert.Regexp(t, `unproven kinesis:SubscribeToShard .* InternalFailure`, output)

		heal()
		w.Break(rig.Reset, rig.Calling("SubscribeToShard"))
		assert.Len(t, failures(w.run("check", "--fan-out", "reader").stdout), 1, "no answer at all is a failure")
	})
}

func TestCheckFindsWhatKeepsAClientFromStarting(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		fails := func(message string, args ...string) {
			t.Helper()
			res := w.run(append(args, "check")...)
			assert.Equal(t, exitFailure, res.code, message)
			assert.Contains(t, strings.Join(failures(res.stdout), "\n"), message)
		}
		assert.Contains(t, w.ok("check"), "the first client creates it")
		fails("kinlease create-tables", "--no-table-creation=true")
		fails(`stream "typo"`, "--stream=typo")
		fails("kinesis:DescribeStreamConsumer", "--fan-out="+ordersARN+"/consumer/gone:1", "--stream=")
		w.oldTable("foreign", "leaseKey")
		fails("key schema", "--leases-table=foreign")

		w.consume()
		heal := w.Break(fake.Fault{Error: fake.Error{Code: "KMSAccessDeniedException"}}, rig.Calling("GetRecords"))
		fails("kms:Decrypt")
		heal()
		w.oldRows(rig.ClientsTable, row{"app": rig.App, "id": "stream#orders", "name": "orders", "arn": ordersARN + "-elsewhere"})
		fails("use another application name")
		w.oldRows(rig.ClientsTable, row{"app": rig.App, "id": "plan", "format": 2})
		fails("upgrade kinlease")
	})
}
