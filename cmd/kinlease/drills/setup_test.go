//go:build unix && !race

package drills

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
	"github.com/kinlease/kinlease/internal/suites/release"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

const (
	root release.Tree = "../../.."

	app, stream = "billing", "orders"
	operator    = "operator"
	// patience bounds a wait that would otherwise never end.
	patience = 2 * time.Minute
)

// binaries is the directory of the built command.
var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "kinlease-drills"); err == nil {
		defer os.RemoveAll(binaries) //nolint:errcheck // it is a temporary directory
		_, err = root.Run("go", "build", "-buildvcs=false", "-o", binaries, "./cmd/kinlease")
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// drill is a server with a stream of two shards, and an operator's shell.
type drill struct {
	*fake.Server
	t        *testing.T
	url, dir string
	// variables are the shell's, as NAME=VALUE.
	variables []string
	handled   rig.List[string]
}

func newDrill(t *testing.T) *drill {
	t.Parallel()
	// The go command reuses a result until something that the test itself has opened changes.
	require.NoError(t, filepath.WalkDir("..", func(_ string, _ os.DirEntry, err error) error { return err }))
	d := &drill{Server: fake.New(fake.Options{Kinesis: kinesis.Options{NoQuotas: true}}), t: t, dir: t.TempDir()}
	t.Cleanup(d.Close)
	require.NoError(t, d.Kinesis.CreateStream(stream, 2))
	var err error
	d.url, err = d.Listen()
	require.NoError(t, err)
	d.variables = []string{"APP=" + app, "STREAM=" + stream, "SHARD=" + kinesis.ShardID(0)}
	return d
}

func (d *drill) environment(caller string) []string {
	return append([]string{
		"PATH=" + binaries, "HOME=" + d.dir, "AWS_ENDPOINT_URL=" + d.url, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + caller, "AWS_SECRET_ACCESS_KEY=test",
	}, d.variables...)
}

// sh runs a script, which ends at the first command that fails.
func (d *drill) sh(script string) (stdout, stderr string, code int) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = d.dir, d.environment(operator), &out, &errOut, time.Second
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(d.t, err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// expect returns the stdout of a script that must exit with the code.
func (d *drill) expect(code int, script string) string {
	d.t.Helper()
	stdout, stderr, got := d.sh(script)
	require.Equal(d.t, code, got, "%s\n%s%s", script, stdout, stderr)
	return stdout
}

// put writes to shard 0, and returns the records' sequence numbers.
func (d *drill) put(records ...string) (sequences []string) {
	for _, data := range records {
		sequence, err := d.Kinesis.PutToShard(stream, kinesis.ShardID(0), kinesis.Record{Key: "key", Data: []byte(data)})
		require.NoError(d.t, err)
		sequences = append(sequences, sequence)
	}
	return sequences
}

// client is a Consumer in the test's process. Its handler fails the record "bad".
type client struct {
	*kinlease.Consumer
	wait func() error
}

func (d *drill) start(name string, options ...kinlease.Option) client {
	consumer, err := kinlease.New(name, stream, append([]kinlease.Option{
		kinlease.WithAWSConfig(d.Config("client")), kinlease.WithLogger(slog.New(slog.DiscardHandler)),
		kinlease.WithShardCheckFrequency(100 * time.Millisecond), kinlease.WithCommitFrequency(100 * time.Millisecond),
		kinlease.WithScanInterval(200 * time.Millisecond), kinlease.WithClientRecordMaxAge(patience), // a busy machine is no crash
	}, options...)...)
	require.NoError(d.t, err)
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = consumer.Run(ctx, func(_ context.Context, r *kinlease.Record) error {
			if string(r.Data) == "bad" {
				return rig.ErrBoom
			}
			d.handled.Add(string(r.Data))
			return nil
		})
	}()
	d.t.Cleanup(func() { cancel(); <-ended })
	return client{consumer, func() error { <-ended; return err }}
}

func (d *drill) until(what string, done func() bool) {
	d.t.Helper()
	require.Eventually(d.t, done, patience, 10*time.Millisecond, what)
}

// consume returns what a client is given of shard 0, up to a record that is put for the purpose.
func (d *drill) consume(options ...kinlease.Option) string {
	d.t.Helper()
	from := len(d.handled.All())
	mark := fmt.Sprint("mark-", from)
	d.put(mark)
	c := d.start(app, options...)
	d.until("the client has caught up", func() bool { return slices.Contains(d.handled.All(), mark) })
	require.NoError(d.t, errors.Join(c.Shutdown(d.t.Context()), c.wait()))
	return strings.Join(slices.DeleteFunc(slices.Clone(d.handled.All()[from:]), func(data string) bool { return strings.HasPrefix(data, "mark-") }), " ")
}
