package scenarios

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func errorReply(status int, code, message string) fake.Fault {
	return fake.Fault{Error: fake.Error{Status: status, Code: code, Message: message}}
}

func limitExceeded(message string) fake.Fault {
	return errorReply(http.StatusBadRequest, "LimitExceededException", message)
}

func TestARefusalThatNoRetryMendsEndsTheStart(t *testing.T) {
	type refusal struct {
		fault  fake.Fault
		after  time.Duration
		remedy string
	}
	const signature = "InvalidSignatureException"
	rig.Each(t, map[string]refusal{
		"no subscription": {rig.Refusal("SubscriptionRequiredException"), 0, "may use this service"},
		"no opt-in":       {errorReply(403, "OptInRequired", ""), 0, "may use this service"},
		"not authorized":  {rig.Refusal("NotAuthorized"), 0, "grant the IAM permission"},
		"a malformed key": {rig.Refusal("IncompleteSignatureException"), 0, "renew the AWS credentials"},
		"another region":  {errorReply(400, signature, "Credential should be scoped to a valid region."), 0, "region"},
		"a lasting skew":  {errorReply(400, signature, "Signature expired"), time.Minute, "clock"},
		"an unknown code": {rig.Refusal("NeverHeardOfException"), time.Minute, "endpoint URL"},
		"a proxy":         {errorReply(407, "Proxy", ""), time.Minute, "proxy"},
	}, func(t *testing.T, v refusal) {
		rig.Each(t, map[string]rig.Match{
			"Kinesis":     rig.To(fake.Kinesis),
			"DynamoDB":    rig.To(fake.DynamoDB),
			"looking up":  rig.Calling("DescribeStreamConsumer"),
			"registering": rig.Calling("RegisterStreamConsumer"),
		}, func(t *testing.T, calls rig.Match) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				r.Break(v.fault, calls)
				began := time.Now()
				err := r.Start("a", rig.FanOut).Wait(v.after + 3*time.Second)
				assert.GreaterOrEqual(t, time.Since(began), v.after)
				assert.ErrorContains(t, err, v.fault.Error.Code)
				assert.ErrorContains(t, err, v.remedy)
			})
		})
	})
}

func TestTheStartOutlastsWhatIsNotTheRequestsFault(t *testing.T) {
	rig.Each(t, map[string]fake.Fault{
		"an unknown server error": errorReply(503, "NeverHeardOfException", ""),
		"an unknown throttle":     errorReply(429, "NeverHeardOfException", ""),
		"a rare throttle":         rig.Refusal("RequestThrottledException"),
		"a timeout":               rig.Refusal("RequestTimeoutException"),
	}, func(t *testing.T, fault fake.Fault) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			heal := r.Break(fault, rig.AnyCall)
			r.Start("a")
			time.Sleep(3 * time.Minute)
			heal()
			r.AwaitAll(5 * time.Second)
		})
	})
}

func TestAnOutageBetweenTwoBriefRefusalsDoesNotEndTheStart(t *testing.T) {
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		r.Put(1)
		unknown := rig.Refusal("NeverHeardOfException")
		heal := r.Break(unknown, rig.AnyCall)
		r.Start("a")
		time.Sleep(5 * time.Second)
		endOutage := r.Break(rig.Reset, rig.AnyCall)
		time.Sleep(2 * time.Minute)
		endOutage()
		time.Sleep(5 * time.Second)
		heal()
		r.AwaitAll(5 * time.Second)
	})
}

func TestAThrottledCreationIsNotTakenForALackOfRoom(t *testing.T) {
	type throttle struct{ operation, message string }
	rig.Each(t, map[string]throttle{
		"a consumer, by rate":   {"RegisterStreamConsumer", "Rate exceeded for RegisterStreamConsumer."},
		"a consumer, by number": {"RegisterStreamConsumer", "There are 5 consumers in the CREATING status."},
		"a consumer, wordless":  {"RegisterStreamConsumer", ""},
		"a table":               {"CreateTable", "Only 500 tables can be created, updated, or deleted simultaneously"},
	}, func(t *testing.T, v throttle) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			r.Put(1)
			heal := r.Break(limitExceeded(v.message), rig.Calling(v.operation))
			r.Start("a", rig.FanOut)
			time.Sleep(3 * time.Minute)
			heal()
			r.AwaitAll(5 * time.Second)
			assert.NotEmpty(t, r.ErrorsContaining("throttled"))
			assert.Equal(t, r.ErrorsContaining(""), r.ErrorsContaining("throttled"))
		})
	})
}

func TestAFullStreamEndsTheStartWhateverKinesisCallsIt(t *testing.T) {
	rig.Each(t, map[string]func(*rig.Rig){
		"in words": func(*rig.Rig) {},
		"wordless": func(r *rig.Rig) { r.Break(limitExceeded(""), rig.Calling("RegisterStreamConsumer")) },
		"after a throttle": func(r *rig.Rig) {
			r.BreakOnce(limitExceeded("Rate exceeded"), rig.Calling("RegisterStreamConsumer"))
		},
	}, func(t *testing.T, arrange func(*rig.Rig)) {
		rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
			client := awskinesis.NewFromConfig(r.Config("others"))
			for i := range 20 {
				_, err := client.RegisterStreamConsumer(t.Context(), &awskinesis.RegisterStreamConsumerInput{
					StreamARN: new(kinesis.StreamARN(rig.Stream)), ConsumerName: new(fmt.Sprint("other-", i)),
				})
				require.NoError(t, err)
				time.Sleep(time.Second)
			}
			arrange(r)
			assert.ErrorContains(t, r.Start("a", rig.FanOut).Wait(65*time.Second), "deregister one")
		})
	})
}
