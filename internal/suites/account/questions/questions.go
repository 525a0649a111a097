// Package questions asks an account what AWS does not document. The library must work
// whatever the answers are, so an answer is reported and never judged.
package questions

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/kinlease/kinlease/internal/awscall"
	"github.com/kinlease/kinlease/internal/suites/account"
)

// DefaultWatch outlasts a subscription, which is documented to end after five minutes.
const DefaultWatch = 6 * time.Minute

// setUpLimit is how long a question may take besides its watching.
const setUpLimit = 10 * time.Minute

// Unasked are the open questions that a short run on one account cannot settle.
var Unasked = []string{
	"What does a read of an expired shard return? It takes a day for one to expire.",
	"What does a read after an expired sequence number return? That takes a day too.",
	"Does a ListShards token work for another account's stream? That needs a second account.",
	"Is permission checked before a shard's existence? That needs a second identity, without the permission.",
	"How late is a table's shard listed as closed, and its children listed? A rollover takes about four hours.",
	"What does a read of a table's trimmed record or expired shard return? That takes a day.",
	"Is DescribeStream's limit a stream's or an account's? Trying would throttle the account's other readers.",
}

type question struct {
	text string
	ask  func(*inquiry, context.Context) error
}

var questions = []question{
	{"How many calls does it take to cross an empty stretch of a shard?", (*inquiry).emptyStretch},
	{"Which requests get the second page of ListShards, within one account?", (*inquiry).secondPage},
	{"Can a table's items be used as soon as it is ACTIVE?", (*inquiry).newTable},
	{"When does an idle subscription answer, how often does it send events, and how does it end?", (*inquiry).idleSubscription},
	{"What is in a closed shard's last reply and last event?", (*inquiry).closedShard},
	{"Can a subscription resume at a continuation from before a split?", (*inquiry).continuationAcrossSplit},
	{"Can a record appear after an empty reply that showed no lag, and how late?", (*inquiry).lateRecords},
	{"How does Date compare with arrival times, and is AT_TIMESTAMP accepted for now?", (*inquiry).clocks},
	{"When does throttling end after a large reply, and do refused calls count?", (*inquiry).throttling},
	{"Can an idle connection be used again?", (*inquiry).idleConnections},
	{"Which HTTP version does Kinesis agree to, and with how many streams on a connection?", (*inquiry).httpVersion},
	{"Does DryRun look for the shard?", (*inquiry).dryRun},
	{"For how long is one partition key throttled above 1,000 write units a second?", (*inquiry).hotWrites},
	{"For how long is one partition key throttled above 3,000 read units a second?", (*inquiry).hotReads},
	{
		"What are a table's sequence numbers and shard ids like, and how many empty pages precede a record?",
		(*inquiry).tableRecords,
	},
	{"How many reads a second does a table's shard allow?", (*inquiry).tableReads},
	{"What does a table's stream answer once it is turned off, and to AT_TIMESTAMP?", (*inquiry).tableTurnedOff},
}

// Answer is what was seen for one question. With Err, the findings are incomplete.
type Answer struct {
	Question string
	Findings []string
	Err      error
}

// Ask asks all questions at once. Those that wait for something do so for at most watch.
// What they create is left for [account.Run.Remove].
func Ask(ctx context.Context, cfg aws.Config, run account.Run, watch time.Duration) []Answer {
	ctx, cancel := context.WithTimeout(ctx, watch+setUpLimit)
	defer cancel()
	answers := make([]Answer, len(questions))
	var asking sync.WaitGroup
	for i, q := range questions {
		asking.Go(func() {
			in := &inquiry{config: cfg, run: run, watch: watch}
			err := q.ask(in, ctx)
			answers[i] = Answer{Question: q.text, Findings: in.findings, Err: err}
		})
	}
	asking.Wait()
	return answers
}

// inquiry is the asking of one question.
type inquiry struct {
	config   aws.Config
	run      account.Run
	watch    time.Duration
	findings []string
}

func (in *inquiry) found(format string, args ...any) {
	in.findings = append(in.findings, fmt.Sprintf(format, args...))
}

// foundOutcome notes whether a request was accepted. A failure that says nothing about the request is an error.
func (in *inquiry) foundOutcome(request string, err error) error {
	switch code := awscall.Code(err); {
	case err == nil:
		in.found("%s: accepted", request)
	case code == "" || awscall.KindOf(err) == awscall.Denied || awscall.KindOf(err) == awscall.Credentials:
		return err
	default:
		in.found("%s: %s", request, code)
	}
	return nil
}

func rounded(d time.Duration) time.Duration { return d.Round(10 * time.Millisecond) }
