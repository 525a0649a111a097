package scenarios

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

// permission is one IAM action on one resource.
type permission struct{ action, resource string }

func permissionOf(c fake.Call) permission {
	if c.Service == fake.DynamoDB {
		return permission{"dynamodb:" + c.Operation, c.Table}
	}
	return permission{"kinesis:" + c.Operation, rig.Stream}
}

// permissionsUsed runs a client from its first start to its first checkpoint.
func permissionsUsed(t *testing.T, opts []kinlease.Option) map[string]permission {
	used := map[string]permission{}
	rig.Run(t, 1, func(_ *testing.T, r *rig.Rig) {
		calls := r.Calls(func(c fake.Result) bool { return c.Operation != fake.SubscriptionEvent })
		r.Put(1)
		r.Start("a", opts...)
		time.Sleep(3 * time.Second)
		for _, c := range calls() {
			p := permissionOf(c.Call)
			used[p.action+" on "+p.resource] = p
		}
	})
	require.Greater(t, len(used), 10)
	return used
}

func TestEachMissingPermissionEndsRunAndIsNamed(t *testing.T) {
	rig.Each(t, rig.Transports, func(t *testing.T, opts []kinlease.Option) {
		rig.Each(t, permissionsUsed(t, opts), func(t *testing.T, p permission) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Put(1)
				r.Break(rig.Denied, func(c fake.Call) bool { return permissionOf(c) == p })
				err := r.Start("a", opts...).Wait(30 * time.Second)
				require.ErrorContains(t, err, "grant the IAM permission "+p.action)
				assert.ErrorContains(t, err, p.resource)
			})
		})
	})
}

func TestAPermissionThatOnlyAStopNeedsIsReported(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(3)
		r.Break(rig.Denied, rig.Calling("DeleteItem"))
		c := r.Start("a")
		time.Sleep(2 * time.Second)
		reported := errors.Join(c.Stop(), errors.Join(c.Errors("Error")...))
		assert.ErrorContains(t, reported, "dynamodb:DeleteItem")
	})
}

func TestAMissingPermissionEndsAClientThatJoinsARunningFleet(t *testing.T) {
	needed := permissionsUsed(t, nil)
	maps.DeleteFunc(needed, func(_ string, p permission) bool { return p.action == "dynamodb:CreateTable" })
	rig.Each(t, needed, func(t *testing.T, p permission) {
		rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
			stop := r.Produce(5, 200*time.Millisecond)
			a := r.Start("a")
			r.AwaitHolding(a, 2)
			r.Break(rig.Denied, func(c fake.Call) bool { return c.Caller == "b" && permissionOf(c) == p })
			require.ErrorContains(t, r.Start("b").Wait(30*time.Second), p.action)
			r.AwaitHolding(a, 2)
			stop()
			assert.Zero(t, r.AwaitAll(5*time.Second))
		})
	})
}

func TestAPermissionLostLaterIsRetried(t *testing.T) {
	rig.Each(t, map[string]fake.Service{"Kinesis": fake.Kinesis, "DynamoDB": fake.DynamoDB}, func(t *testing.T, s fake.Service) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(3)
			c := r.Start("a")
			time.Sleep(2 * time.Second)
			heal := r.Break(rig.Denied, rig.To(s))
			r.Put(3)
			time.Sleep(8 * time.Second)
			heal()
			r.Put(3)
			r.AwaitAll(20 * time.Second)
			assert.ErrorContains(t, errors.Join(c.Errors("Error")...), "grant the IAM permission")
			assert.NoError(t, c.Stop())
		})
	})
}

func TestADisabledKMSKeyAtTheStartIsNamed(t *testing.T) {
	rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		r.Break(fake.Fault{Error: fake.Error{Code: "KMSAccessDeniedException"}}, rig.Calling("GetRecords", fake.SubscriptionEvent))
		assert.ErrorContains(t, r.Start("a").Wait(10*time.Second), "kms:Decrypt")
	})
}

type denial struct {
	code, remedy string
	calls        rig.Match
}

var denials = map[string]denial{
	"IAM":         {"AccessDeniedException", "grant the IAM permission kinesis:", rig.IsFetch},
	"KMS":         {"KMSAccessDeniedException", "kms:Decrypt", rig.IsFetch},
	"credentials": {"ExpiredTokenException", "renew the AWS credentials", rig.AnyCall},
	"lease table": {"AccessDeniedException", "grant the IAM permission dynamodb:UpdateItem", rig.Calling("claim", "checkpoint", "release")},
}

func TestADenialWhileRunningIsReportedAtOnceAndRetried(t *testing.T) {
	rig.Each(t, denials, func(t *testing.T, v denial) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			fleet, stop := r.StartBusyFleet(1, 1)
			heal := r.Break(rig.Refusal(v.code), v.calls)
			r.Until(rig.CommitWait, "the cause is reported", func() bool { return len(r.ErrorsContaining(v.remedy)) > 0 })
			assert.Contains(t, r.ErrorsContaining(v.remedy)[0], v.code)
			time.Sleep(2 * rig.MaxAge)
			heal()
			stop()
			r.AwaitExactlyOnce(7 * time.Second)
			r.Until(3*time.Second, "the checkpoint catches up", func() bool { return r.Checkpointed(rig.Shard0) == len(r.Deliveries()) })
			assert.True(t, fleet[0].Running())
		})
	})
}

func TestADenialFromTheStartEndsRun(t *testing.T) {
	rig.Each(t, denials, func(t *testing.T, v denial) {
		rig.ScenarioPerTransport(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Break(rig.Refusal(v.code), v.calls)
			err := r.Start("a").Wait(3 * time.Second)
			assert.ErrorContains(t, err, v.code)
			assert.ErrorContains(t, err, v.remedy)
		})
	})
}

func TestAWrongSecretKeyEndsTheStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Break(fake.Fault{Error: fake.Error{Code: "InvalidSignatureException", Message: "The signature does not match."}},
			rig.AnyCall)
		assert.ErrorContains(t, r.Start("a").Wait(time.Second), "credentials")
	})
}
