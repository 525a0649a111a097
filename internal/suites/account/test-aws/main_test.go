//go:build slow && unix

package main

import (
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/account"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func announcedRun(t *testing.T, output string) account.Run {
	match := regexp.MustCompile(`make test-aws ACCOUNT=` + accountID + ` REMOVE=(\S+)`).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	run, err := account.ParseRun(match[1])
	require.NoError(t, err)
	return run
}

func TestAWholeRunUsesOnlyItsOwnNamesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	printed, err := l.make("ACCOUNT="+accountID, "WATCH=4s").CombinedOutput()
	output := string(printed)
	require.NoError(t, err, output)

	assert.Regexp(t, `(?s)^In account `+accountID+`.*will create.*costs about.*Starting in.*=== RUN.*Answers from `+l.url+`.*suites passed.*Nothing of this run is left`, output)
	assert.Contains(t, output, "--- PASS: TestKinesisSplit/account")
	assert.Contains(t, output, "--- PASS: TestConsumersShareAndHandOver")
	assert.Contains(t, output, "the token and the ARN: InvalidArgumentException")
	assert.Regexp(t, `SubscribeToShard at \S+: HTTP/1.1`, output)

	run := announcedRun(t, output)
	streams, tables := l.created()
	assert.NotEmpty(t, streams)
	assert.NotEmpty(t, tables)
	assert.Subset(t, run.Streams(), streams)
	assert.Subset(t, run.Tables(), tables)
	assert.Empty(t, l.left())
	for _, call := range l.calls.All() {
		for _, name := range []string{strings.TrimPrefix(call.Stream, "dynamodb:"), call.Table} {
			require.True(t, name == "" || strings.HasPrefix(name, run.ID), "%s on %s", call.Operation, name)
		}
	}
}

func TestARefusedRunTouchesNothing(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	for _, c := range []struct {
		variables []string
		message   string
		stsCalls  int64
	}{
		{nil, "no account is given", 0},
		{[]string{"AWS_ACCOUNT_ID=" + accountID}, "no account is given", 0},
		{[]string{"ACCOUNT=yes"}, `"yes" is not an account id`, 0},
		{[]string{"ACCOUNT=" + accountID, "WATCH=5"}, `WATCH is "5"`, 0},
		{[]string{"ACCOUNT=" + accountID, "REMOVE=orders"}, "not the id of a run", 0},
		{[]string{"ACCOUNT=" + accountID, "AWS_REGION="}, "set AWS_REGION", 0},
		{[]string{"ACCOUNT=" + accountID, "AWS_ACCESS_KEY_ID=revoked"}, "InvalidClientTokenId", 1},
		{[]string{"ACCOUNT=2109-8765-4321"}, "for account " + accountID + ", not 210987654321", 1},
		{[]string{"ACCOUNT=210987654321", "REMOVE=" + account.NewRun().ID}, "not 210987654321", 1},
	} {
		output, err := l.make(c.variables...).CombinedOutput()
		assert.Error(t, err, c.variables)
		assert.Contains(t, string(output), c.message)
		assert.Equal(t, c.stsCalls, l.stsCalls.Swap(0), c.variables)
	}
	assert.Empty(t, l.calls.All())
}

func TestARunThatCouldNotRemoveCreatesNothing(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	l.Inject(func(call fake.Call) (fault fake.Fault) {
		if call.Operation == "DeleteTable" {
			return rig.Refusal("AccessDeniedException")
		}
		return fault
	})
	output, err := l.make("ACCOUNT=" + accountID).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "could not remove table")
	streams, tables := l.created()
	assert.Empty(t, streams)
	assert.Empty(t, tables)
}

// A terminal sends Ctrl-C to every process, a `| tee` included.
func TestCtrlCTwiceWithNoReaderStillRemovesEverything(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	r := l.startAndAwaitCreation()
	removing := make(chan struct{})
	removalBegan := sync.OnceFunc(func() { close(removing) })
	l.Observe(func(call fake.Result) {
		if strings.Contains(string(call.Body), "EnforceConsumerDeletion") {
			removalBegan()
		}
	})
	ended := make(chan error, 1)
	go func() { ended <- r.Wait() }()

	require.NoError(t, r.output.Close())
	r.signalGroup(syscall.SIGINT)
	select {
	case <-removing:
	case err := <-ended:
		require.FailNow(t, "it ended without a removal", err)
	}
	r.signalGroup(syscall.SIGINT)
	assert.Error(t, <-ended)
	assert.Empty(t, l.left())
}

func TestTerminatingOnlyMakeRemovesEverything(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	r := l.startAndAwaitCreation()
	require.NoError(t, r.Process.Signal(syscall.SIGTERM))
	assert.Regexp(t, `(?s)NOT ANSWERED.*Nothing of this run is left.*test-aws: interrupted`, r.finish())
	assert.Empty(t, l.left())
}

func TestTheAnnouncedCommandRemovesWhatAKilledRunLeft(t *testing.T) {
	t.Parallel()
	l := newLoopback(t)
	r := l.startAndAwaitCreation()
	r.signalGroup(syscall.SIGKILL)
	r.finish()
	require.NotEmpty(t, l.left())

	output, err := l.make("ACCOUNT="+accountID, "REMOVE="+announcedRun(t, r.plan).ID).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Empty(t, l.left())
}
