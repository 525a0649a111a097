//go:build integration && unix

package localstack

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/stretchr/testify/require"
)

// produceEvery keeps the load within what LocalStack can serve on a busy machine.
const produceEvery = time.Second

// process is a running ./consumer.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// fleet is an application's processes and its producer. It belongs to the test's
// goroutine, which produces records and checks the journal whenever it waits.
type fleet struct {
	*app
	running map[string]process
	open    []string // the shards

	produced   int
	producedAt time.Time

	// Every process appends to the output before its handler returns,
	// so the order of its lines is the order of handling, across processes.
	output  *os.File
	unread  bytes.Buffer
	journal *journal
}

func newFleet(a *app, open ...string) *fleet {
	output, err := os.Create(filepath.Join(a.t.TempDir(), "output"))
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = output.Close() })
	return &fleet{app: a, running: map[string]process{}, open: open, output: output, journal: newJournal()}
}

func (f *fleet) launch(name string, flags ...string) {
	flags = append(flags, "-app", f.name, "-stream", f.stream, "-name", name, "-fan-out", f.fanOut)
	p := process{cmd: program(f.t, "consumer", flags...), exited: make(chan struct{})}
	output, err := os.OpenFile(f.output.Name(), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(f.t, err)
	defer func() { _ = output.Close() }() // the process has its own copy
	var log bytes.Buffer
	p.cmd.Stdout = output
	p.cmd.Stderr = &log
	_, err = p.cmd.StdinPipe() // it closes if the test's process dies
	require.NoError(f.t, err)
	require.NoError(f.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	f.t.Cleanup(func() {
		<-p.exited // the end of the test's context has killed it
		f.t.Logf("%s (%s) logged:\n%s", name, p.cmd.ProcessState, &log)
	})
	f.running[name] = p
}

func (f *fleet) signal(name string, signal syscall.Signal) process {
	p := f.running[name]
	delete(f.running, name)
	require.NoError(f.t, p.cmd.Process.Signal(signal))
	return p
}

// terminate has a process shut down, while records keep coming.
func (f *fleet) terminate(name string) {
	f.t.Helper()
	p := f.signal(name, syscall.SIGTERM)
	f.produceUntil(name+" exits", func() bool { return isClosed(p.exited) })
	require.True(f.t, p.cmd.ProcessState.Success(), "%s: %s", name, p.cmd.ProcessState)
}

func (f *fleet) kill(name string) {
	f.check() // no repeat so far may be put down to the kill
	p := f.signal(name, syscall.SIGKILL)
	<-p.exited
	f.journal.killed = name
}

// awaitWork waits until every open shard has delivered a new record, and every process has one of those shards.
func (f *fleet) awaitWork(step string) {
	f.t.Helper()
	since := f.produced
	f.produceUntil("every process handles new records after "+step, func() bool {
		readers := map[string]bool{}
		for _, shard := range f.open {
			d, delivered := f.journal.latest[shard]
			if !delivered || d.Number < since {
				return false
			}
			readers[d.Client] = true
		}
		return slices.Equal(slices.Sorted(maps.Keys(readers)), slices.Sorted(maps.Keys(f.running)))
	})
	f.t.Logf("%s: %d records handled, %d repeated", step, len(f.journal.handler), f.journal.repeats)
}

// finish stops producing, waits for every record, and has all processes shut down.
func (f *fleet) finish() {
	f.t.Helper()
	f.until("every record is handled", func() bool {
		f.check()
		return len(f.journal.handler) == f.produced
	})
	for name := range f.running {
		p := f.signal(name, syscall.SIGTERM)
		f.until(name+" exits", func() bool { return isClosed(p.exited) })
		require.True(f.t, p.cmd.ProcessState.Success(), "%s: %s", name, p.cmd.ProcessState)
	}
	f.check()
}

func (f *fleet) produceUntil(what string, done func() bool) {
	f.t.Helper()
	f.until(what, func() bool {
		if time.Since(f.producedAt) >= produceEvery {
			f.produce()
		}
		f.check()
		return done()
	})
}

// produce writes the next record of every key.
func (f *fleet) produce() {
	var records []types.PutRecordsRequestEntry
	for key := range keyCount {
		data := []byte(strconv.Itoa(f.produced + key))
		records = append(records, types.PutRecordsRequestEntry{PartitionKey: new(strconv.Itoa(key)), Data: data})
	}
	f.putRecords(records)
	f.produced += keyCount
	f.producedAt = time.Now()
}

// check adds the new, complete lines of the output to the journal.
func (f *fleet) check() {
	f.t.Helper()
	for name, p := range f.running {
		require.False(f.t, isClosed(p.exited), "%s exited by itself", name)
	}
	_, err := f.unread.ReadFrom(f.output)
	require.NoError(f.t, err)
	complete := bytes.LastIndexByte(f.unread.Bytes(), '\n') + 1
	for line := range bytes.Lines(f.unread.Next(complete)) {
		var d delivery
		require.NoError(f.t, json.Unmarshal(line, &d), "%s", line)
		require.NoError(f.t, f.journal.add(d))
	}
}
