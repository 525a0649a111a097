//go:build unix

package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/testutil"
)

const (
	application    = "compat" // as the consumer has it
	stream         = "orders"
	tick           = 20 * time.Millisecond
	recordsPerTick = 10
	// patience bounds a wait that would otherwise never end.
	patience = 2 * time.Minute
)

// version is a build of the consumer.
type version struct{ name, binary string }

// client is a consumer's process.
type client struct {
	name   string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	exited chan struct{}
}

func (c *client) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// fleet is a server, a producer and clients. It belongs to the test's goroutine,
// which produces records and checks the journal whenever it waits.
type fleet struct {
	t       *testing.T
	server  *testutil.Server
	url     string
	shards  []string // the open ones, in the order of their hash ranges
	clients []*client
	started int
	maxAge  time.Duration

	produced, produceUpTo int
	// Every client appends to the journal before its handler returns, so the
	// order of its lines is the order of handling, across processes.
	journal *os.File
	unread  bytes.Buffer
	history history
}

func newFleet(t *testing.T) *fleet {
	const shards = 4
	f := &fleet{t: t, server: testutil.NewServer(), produceUpTo: 1 << 30, history: history{latest: map[string]event{}}}
	f.maxAge = patience // so that a busy machine never looks like a crash
	t.Cleanup(f.server.Close)
	require.NoError(t, f.server.CreateStream(stream, shards))
	listed, err := f.server.Shards(stream)
	require.NoError(t, err)
	for _, shard := range listed {
		f.shards = append(f.shards, shard.ID)
	}
	f.url, err = f.server.Listen()
	require.NoError(t, err)
	f.journal, err = os.Create(filepath.Join(t.TempDir(), "journal"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.journal.Close()) })
	return f
}

// join starts a client, and waits until it does its share of the work.
func (f *fleet) join(v version) *client {
	f.t.Helper()
	c := f.start(v, stream)
	f.awaitWork(c.name + " joined")
	return c
}

func (f *fleet) start(v version, stream string) *client {
	f.t.Helper()
	f.started++
	c := &client{name: fmt.Sprint(v.name, "-", f.started), exited: make(chan struct{})}
	c.cmd = exec.Command(v.binary, stream, c.name, f.maxAge.String())
	c.cmd.Env = []string{
		"HOME=" + f.t.TempDir(), "AWS_ENDPOINT_URL=" + f.url, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + c.name, "AWS_SECRET_ACCESS_KEY=test",
	}
	journal, err := os.OpenFile(f.journal.Name(), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(f.t, err)
	defer journal.Close() //nolint:errcheck // only the child writes, through its own copy
	var log bytes.Buffer
	c.cmd.Stdout, c.cmd.Stderr = journal, &log
	c.stdin, err = c.cmd.StdinPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, c.cmd.Start())
	go func() {
		defer close(c.exited)
		_ = c.cmd.Wait() // ProcessState has the result
	}()
	f.t.Cleanup(func() {
		_ = c.cmd.Process.Kill() // it has already exited, unless the test failed
		<-c.exited
		if f.t.Failed() {
			f.t.Logf("%s (%s) logged:\n%s", c.name, c.cmd.ProcessState, &log)
		}
	})
	f.clients = append(f.clients, c)
	return c
}

// leave shuts a client down, and waits until any others have taken over.
func (f *fleet) leave(c *client) {
	f.t.Helper()
	f.stop(c)
	if len(f.clients) > 0 {
		f.awaitWork(c.name + " left")
	}
}

func (f *fleet) stop(c *client) {
	f.t.Helper()
	f.clients = slices.DeleteFunc(f.clients, func(other *client) bool { return other == c })
	require.NoError(f.t, c.stdin.Close())
	f.until(c.name+" exits", c.hasExited)
	require.True(f.t, c.cmd.ProcessState.Success(), "%s: %s", c.name, c.cmd.ProcessState)
}

// awaitWork waits until every open shard has delivered a record that was produced
// after the step, with the shards spread evenly over all running clients.
func (f *fleet) awaitWork(step string) {
	f.t.Helper()
	since := f.produced
	var held map[string]int
	f.until("every client handles new records after "+step, func() bool {
		held = map[string]int{}
		for _, c := range f.clients {
			held[c.name] = 0
		}
		for _, shard := range f.shards {
			e, delivered := f.history.latest[shard]
			if _, running := held[e.Client]; !delivered || !running || e.ID < since {
				return false
			}
			held[e.Client]++
		}
		counts := slices.Sorted(maps.Values(held))
		return counts[0] > 0 && counts[len(counts)-1]-counts[0] <= 1
	})
	f.t.Logf("%s: leader %s, shards %v, %d records handled", step, f.history.leader, held, f.history.handled)
}

func (f *fleet) awaitLeader(c *client) {
	f.t.Helper()
	f.until(c.name+" leads", func() bool { return f.history.leader == c.name })
}

// reader returns the client that handled a shard's latest record.
func (f *fleet) reader(shard string) string { return f.history.latest[shard].Client }

// finish stops producing, waits for every record, and stops the clients.
func (f *fleet) finish() {
	f.t.Helper()
	f.produceUpTo = f.produced
	f.until("every record is handled", func() bool { return f.history.handled == f.produced })
	clients := f.clients
	f.clients = nil
	for _, c := range clients {
		f.leave(c)
	}
	f.checkJournal()
	require.Equal(f.t, f.produced, f.history.handled, "records handled")
}

func (f *fleet) until(what string, done func() bool) {
	f.t.Helper()
	for began := time.Now(); !done(); time.Sleep(tick) {
		require.Less(f.t, time.Since(began), patience, "waiting until %s: %d records produced, %d handled, the latest %+v",
			what, f.produced, f.history.handled, f.history.latest)
		for _, c := range f.clients {
			require.False(f.t, c.hasExited(), "%s exited by itself", c.name)
		}
		f.produce(recordsPerTick)
		f.checkJournal()
	}
}

func (f *fleet) produce(records int) {
	for end := min(f.produced+records, f.produceUpTo); f.produced < end; f.produced++ {
		_, _, err := f.server.Put(stream, keyOf(f.produced), []byte(strconv.Itoa(f.produced)))
		require.NoError(f.t, err)
	}
}

// checkJournal adds the new, complete lines to the history.
func (f *fleet) checkJournal() {
	_, err := f.unread.ReadFrom(f.journal)
	require.NoError(f.t, err)
	for line := range bytes.Lines(f.unread.Next(bytes.LastIndexByte(f.unread.Bytes(), '\n') + 1)) {
		var e event
		require.NoError(f.t, json.Unmarshal(line, &e), "%s", line)
		require.NoError(f.t, f.history.add(e))
	}
}
