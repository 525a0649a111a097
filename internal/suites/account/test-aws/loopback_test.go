//go:build slow && unix

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/dynamo"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	root      = "../../../.."
	accountID = "123456789012"
)

// loopback is an account whose STS, Kinesis and DynamoDB are on loopback.
type loopback struct {
	*fake.Server
	t           *testing.T
	url, stsURL string
	scratch     string
	stsCalls    atomic.Int64
	calls       rig.List[fake.Result]
}

func newLoopback(t *testing.T) *loopback {
	// The test cache sees only the files that the test itself looks at.
	_, makefileErr := os.Stat(filepath.Join(root, "Makefile"))
	_, err := os.ReadDir(filepath.Join(root, suitesDir))
	require.NoError(t, errors.Join(makefileErr, err))

	// The suites must bear what AWS may do and LocalStack does not.
	l := &loopback{t: t, scratch: t.TempDir(), Server: fake.New(fake.Options{
		Kinesis: kinesis.Options{Answers: kinesis.Answers{LateBy: 600 * time.Millisecond}},
		Dynamo:  dynamo.Options{ItemDelay: 300 * time.Millisecond},
	})}
	t.Cleanup(l.Close)
	l.url, err = l.Listen()
	require.NoError(t, err)
	l.Observe(func(call fake.Result) { l.calls.Add(call) })

	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.stsCalls.Add(1)
		if r.FormValue("Action") != "GetCallerIdentity" || !strings.Contains(r.Header.Get("Authorization"), "Credential=dummy/") {
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, `<ErrorResponse><Error><Code>InvalidClientTokenId</Code></Error></ErrorResponse>`)
			return
		}
		_, _ = fmt.Fprintf(w, `<GetCallerIdentityResponse><GetCallerIdentityResult><Account>%s</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`, accountID)
	}))
	t.Cleanup(sts.Close)
	l.stsURL = sts.URL
	return l
}

// make returns `make test-aws`, in a process group of its own and with none of the user's AWS settings.
func (l *loopback) make(variables ...string) *exec.Cmd {
	cmd := exec.Command("make", append([]string{"test-aws", "TEST_AWS=" + filepath.Join(l.scratch, "test-aws")}, variables...)...)
	cmd.Dir, cmd.SysProcAttr = root, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"AWS_", "MAKE", "ACCOUNT=", "WATCH=", "REMOVE="}, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	}),
		"AWS_ENDPOINT_URL="+l.url, "AWS_ENDPOINT_URL_STS="+l.stsURL, "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "TMPDIR="+l.scratch)
	return cmd
}

// created returns the names of the streams and tables that were ever created.
func (l *loopback) created() (streams, tables []string) {
	for _, call := range l.calls.All() {
		if call.Code == "" && call.Applied && strings.HasPrefix(call.Operation, "Create") {
			var input struct{ StreamName, TableName string }
			require.NoError(l.t, json.Unmarshal(call.Body, &input))
			if call.Service == fake.Kinesis {
				streams = append(streams, input.StreamName)
			} else {
				tables = append(tables, input.TableName)
			}
		}
	}
	return streams, tables
}

// left returns those of them that still exist.
func (l *loopback) left() (names []string) {
	streams, tables := l.created()
	for _, name := range streams {
		if _, err := l.Kinesis.Created(name); err == nil {
			names = append(names, name)
		}
	}
	for _, name := range tables {
		if _, err := dynamodb.NewFromConfig(l.Config("")).DescribeTable(l.t.Context(), &dynamodb.DescribeTableInput{TableName: &name}); err == nil {
			names = append(names, name)
		}
	}
	return names
}

// running is a run in which both the suites and the questions have created something.
type running struct {
	*exec.Cmd
	output *os.File
	// plan is all that was printed before anything was created.
	plan string
}

func (l *loopback) startAndAwaitCreation() running {
	bySuites, byQuestions := make(chan struct{}), make(chan struct{})
	suitesCreated, questionsCreated := sync.OnceFunc(func() { close(bySuites) }), sync.OnceFunc(func() { close(byQuestions) })
	l.Observe(func(call fake.Result) {
		switch {
		case !strings.HasPrefix(call.Operation, "Create"):
		case strings.Contains(string(call.Body), "-question-"):
			questionsCreated()
		default:
			suitesCreated()
		}
	})
	output, input, err := os.Pipe()
	require.NoError(l.t, err)
	r := running{Cmd: l.make("ACCOUNT=" + accountID), output: output}
	r.Stdout, r.Stderr = input, input
	require.NoError(l.t, r.Start())
	require.NoError(l.t, input.Close())
	l.t.Cleanup(func() {
		if r.ProcessState == nil {
			r.signalGroup(syscall.SIGKILL)
			_ = r.Wait()
		}
		_ = output.Close()
	})

	for lines := bufio.NewScanner(output); !strings.Contains(r.plan, "Starting in"); r.plan += lines.Text() + "\n" {
		require.True(l.t, lines.Scan(), "it ended early:\n%s", r.plan)
	}
	<-bySuites
	<-byQuestions
	return r
}

func (r running) signalGroup(signal syscall.Signal) { _ = syscall.Kill(-r.Process.Pid, signal) }

// finish returns the rest of the output, once every process that could write it has ended.
func (r running) finish() string {
	rest, _ := io.ReadAll(r.output)
	_ = r.Wait()
	return string(rest)
}
