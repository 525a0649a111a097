package questions

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/fake/streams"
	"github.com/kinlease/kinlease/internal/suites/account"
)

func answering(answers kinesis.Answers) fake.Options {
	return fake.Options{Kinesis: kinesis.Options{Answers: answers}}
}

func tableAnswering(answers streams.Answers) fake.Options {
	return fake.Options{Streams: streams.Options{Answers: answers}}
}

// briefly is for a question that makes many calls.
func briefly(ask func(*inquiry, context.Context) error) func(*inquiry, context.Context) error {
	return func(in *inquiry, ctx context.Context) error {
		in.watch = 20 * time.Second
		return ask(in, ctx)
	}
}

// Each question is put to servers that answer it differently, and must tell them apart.
func TestQuestionsReportWhatTheServerDoes(t *testing.T) {
	limited := fake.Options{Dynamo: dynamo.Options{PartitionReadUnits: dynamo.PartitionReadUnits, PartitionWriteUnits: dynamo.PartitionWriteUnits}}
	for name, c := range map[string]struct {
		ask     func(*inquiry, context.Context) error
		server  fake.Options
		finding string // a regular expression
	}{
		"one reply crosses any stretch": {(*inquiry).emptyStretch, fake.Options{}, `after 6m0s: 0$`},
		"one reply crosses a minute":    {(*inquiry).emptyStretch, answering(kinesis.Answers{EmptySpan: time.Minute}), `after 6m0s: [56]$`},

		"a token works":           {(*inquiry).secondPage, fake.Options{}, `alone: accepted\n.*ARN: InvalidArgumentException\n.*ARN: accepted`},
		"a token finds no stream": {(*inquiry).secondPage, answering(kinesis.Answers{TokenFindsNoStream: true}), `alone: ResourceNotFoundException`},

		"a table works at once": {(*inquiry).newTable, fake.Options{Dynamo: dynamo.Options{CreateDelay: time.Second}}, `^0 of the first \d+ [^\n]*$`},
		"a table works late":    {(*inquiry).newTable, fake.Options{Dynamo: dynamo.Options{ItemDelay: 20 * time.Second}}, `was 19\.9s after ACTIVE`},

		"a prompt subscription": {(*inquiry).idleSubscription, fake.Options{}, `(?s)answered after 0s.*5s to 5s apart.*without an error, after 5m0s`},
		"a slow subscription": {
			(*inquiry).idleSubscription, answering(kinesis.Answers{FirstByteDelay: 4 * time.Second, IdleEventInterval: 8 * time.Second}),
			`(?s)answered after 4s.*8s to 8s apart`,
		},

		"an end with children": {
			(*inquiry).closedShard, fake.Options{},
			`(?s)no iterator: 2 children, of which 2 name.*no continuation: 2 children, of which 2 name.*past the end: accepted`,
		},
		"an end without children": {
			(*inquiry).closedShard, answering(kinesis.Answers{NoChildren: true, NoIteratorPastEnd: true}),
			`(?s)no iterator: 0 children.*no continuation: 0 children.*past the end: no iterator`,
		},

		"a continuation resumes": {(*inquiry).continuationAcrossSplit, fake.Options{}, `accepted\n.*no continuation: 2 children`},
		"a continuation is refused": {
			(*inquiry).continuationAcrossSplit, answering(kinesis.Answers{ClosedContinuation: kinesis.ContinuationInvalid}), `InvalidArgumentException$`,
		},
		"a continuation ends bare": {
			(*inquiry).continuationAcrossSplit, answering(kinesis.Answers{ClosedContinuation: kinesis.ContinuationEndsBare}), `accepted\nno event came`,
		},

		"no record is late": {(*inquiry).lateRecords, fake.Options{}, `0 of 20\nevery record was read within 0s`},
		"records are late":  {(*inquiry).lateRecords, answering(kinesis.Answers{LateBy: 1900 * time.Millisecond}), `20 of 20\n.* 1\.75s after.*\n.*within 2s`},

		"the clocks agree": {(*inquiry).clocks, fake.Options{}, `from -9\d0ms to (0s|-\d0ms);.*\n.*ago: accepted\n.*now: accepted\n.*\n.*1h: InvalidArgumentException`},
		"Date is ahead":    {(*inquiry).clocks, fake.Options{DateSkew: 8 * time.Second}, `from 7\.\d+s to (8|7\.9\d*)s;`},
		"now is refused":   {(*inquiry).clocks, answering(kinesis.Answers{TimestampMargin: time.Second}), `ago: accepted\n.*now: InvalidArgumentException`},

		"bytes are a debt":    {(*inquiry).throttling, fake.Options{}, `1 MiB.* 500ms\n.*4 MiB.* 2s\n.*10 MiB.* 5s\nof 100 calls in 5s, 25 were`},
		"bytes have a bucket": {(*inquiry).throttling, answering(kinesis.Answers{TokenBucket: true}), `1 MiB: 0 calls.*\n.*4 MiB.* 1s\n`},
		"refused calls count": {(*inquiry).throttling, answering(kinesis.Answers{RefusedCallsCount: true}), `of 100 calls in 5s, 5 were`},

		"connections last": {(*inquiry).idleConnections, fake.Options{}, `^(.*: yes\n){11}DynamoDB after 1m30s: yes$`},
		"connections are reset": {
			(*inquiry).idleConnections, fake.Options{IdleReset: 6 * time.Second}, `DynamoDB after 3s: yes\nKinesis after 7s: the call failed: .*reset`,
		},

		"DryRun is ignored":  {(*inquiry).dryRun, fake.Options{}, `^GetRecords: accepted`},
		"DryRun looks":       {(*inquiry).dryRun, answering(kinesis.Answers{DryRun: kinesis.DryRunLooksUp}), `SubscribeToShard: DryRunOperationException\n.*missing shard: ResourceNotFoundException`},
		"DryRun never looks": {(*inquiry).dryRun, answering(kinesis.Answers{DryRun: kinesis.DryRunPermissionOnly}), `^(.*: DryRunOperationException\n?){5}$`},

		"plain changes": {
			(*inquiry).tableRecords, fake.Options{},
			`(?s)label.*: true.*holds.*: true.*zero: false.*starting.*: true.*: 0$`,
		},
		"odd changes": {
			(*inquiry).tableRecords, tableAnswering(streams.Answers{OpaqueIDs: true, SequenceWidth: 21, EmptyPages: 7}),
			`(?s)holds.*: false.*zero: true.*: 7$`,
		},
		"ten reads a second": {
			(*inquiry).tableReads, fake.Options{}, `^at 5 a second, 0 of.*\nat 20 a second, [45]\d of`,
		},
		"few reads a second": {
			(*inquiry).tableReads, tableAnswering(streams.Answers{ReadsPerSecond: 2}), `^at 5 a second, 1\d of`,
		},
		"a stream that is off": {
			(*inquiry).tableTurnedOff, fake.Options{}, `(?s)open shard: accepted.*names it: true.*end: accepted`,
		},
		"a stream that is forgotten": {
			(*inquiry).tableTurnedOff,
			tableAnswering(streams.Answers{ForgetsStream: true, Timestamps: streams.PastEndInvalid}),
			`(?s)open shard: accepted.*names it: false.*end: ValidationException`,
		},

		"writes are unlimited": {(*inquiry).hotWrites, fake.Options{}, `to 4m0s at 1800 units a second: 0% of calls throttled$`},
		"writes are limited":   {(*inquiry).hotWrites, limited, `to 4m0s at 1800 units a second: 4\d% of calls throttled$`},
		"reads are limited":    {briefly((*inquiry).hotReads), limited, `to 20s at 4800 units a second: 3\d% of calls throttled$`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := fake.New(c.server)
				defer server.Close()
				in := &inquiry{config: server.Config(""), run: account.NewRun(), watch: DefaultWatch}
				require.NoError(t, c.ask(in, t.Context()))
				assert.Regexp(t, c.finding, strings.Join(in.findings, "\n"))
			})
		})
	}
}

func TestANewConnectionIsToldFromOneThatIsReused(t *testing.T) {
	services := fake.New(fake.Options{})
	defer services.Close()
	server := httptest.NewServer(services)
	defer server.Close()
	transport := &http.Transport{}
	cfg := fake.LoopbackConfig(server.URL, "")
	cfg.HTTPClient = &http.Client{Transport: transport}
	missing := &table{dynamodb.NewFromConfig(cfg), new("missing")}
	call := func(ctx context.Context) error { return missing.read(ctx, 0) }

	assert.Contains(t, reuse(t.Context(), call), "a new one")
	assert.Equal(t, "yes", reuse(t.Context(), call))
}

func TestAMissingPermissionIsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fake.New(fake.Options{})
		defer server.Close()
		server.Inject(func(c fake.Call) (fault fake.Fault) {
			if c.Operation == "SubscribeToShard" {
				fault.Error.Code = "AccessDeniedException"
			}
			return fault
		})
		in := &inquiry{config: server.Config(""), run: account.NewRun()}
		assert.ErrorContains(t, in.dryRun(t.Context()), "AccessDeniedException")
	})
}

func TestAnInterruptionEndsEveryQuestionAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fake.New(fake.Options{})
		defer server.Close()
		const interruptAfter = 4100 * time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), interruptAfter)
		defer cancel()
		began := time.Now()
		answered := 0
		for _, answer := range Ask(ctx, server.Config(""), account.NewRun(), DefaultWatch) {
			if answer.Err == nil {
				answered++
			}
		}
		assert.Equal(t, interruptAfter, time.Since(began))
		assert.Equal(t, 3, answered, "only ListShards, the HTTP version and DryRun are that quick")
	})
}
