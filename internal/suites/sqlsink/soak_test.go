//go:build unix

package sqlsink

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
	"github.com/kinlease/kinlease/testutil"
)

var records = flag.Int("records", 0, "how many records the soak writes; it is skipped without any")

const (
	soakKeys = 64
	// The records are spread over soakTime, so that they last through the steps on a busy machine too.
	soakTime = time.Minute
	// patience bounds a wait that would otherwise never end.
	patience = 3 * time.Minute
)

// soak is real processes and signals, on one database.
type soak struct {
	t      *testing.T
	db     *database
	server *testutil.Server
	url    string
	put    atomic.Int64
}

func TestSoak(t *testing.T) {
	if *records == 0 {
		t.Skip("the soak is left out: use `make soak`")
	}
	for _, name := range []string{"PostgreSQL", "MariaDB"} {
		t.Run(name, func(t *testing.T) { runSoak(t, engines[name](t)) })
	}
}

func runSoak(t *testing.T, db *database) {
	s := &soak{t: t, db: db, server: testutil.NewServer()}
	t.Cleanup(s.server.Close)
	createSums(db)
	require.NoError(t, s.server.CreateStream(rig.Stream, 4))
	var err error
	s.url, err = s.server.Listen()
	require.NoError(t, err)
	finish := s.produce()

	a := s.start("a")
	b := s.start("b")
	c := s.start("c")
	s.catchUp("the start")
	restore := db.backUp()

	a.holdATransaction()
	a.signal(syscall.SIGKILL)
	s.catchUp("kill -9 inside a transaction")

	b.holdATransaction()
	b.signal(syscall.SIGSTOP)
	s.catchUp("SIGSTOP inside a transaction")
	b.signal(syscall.SIGCONT)

	children, err := s.server.Split(rig.Stream, rig.Shard0)
	require.NoError(t, err)
	d := s.start("d")
	s.catchUp("a split")
	_, err = s.server.Merge(rig.Stream, children[1], rig.Shard1)
	require.NoError(t, err)
	c.signal(syscall.SIGSTOP)
	s.catchUp("a merge, and SIGSTOP at any moment")

	before := s.applied()
	restore()
	require.Less(t, s.applied(), before)
	c.signal(syscall.SIGCONT)
	b.signal(syscall.SIGKILL)
	s.catchUp("a restore to before both reshards, and kill -9 at any moment")

	finish()
	s.catchUp("the last record")
	c.stop()
	d.stop()
	s.requireExactSums()
}

// produce writes at a steady rate, and keeps a tenth of the records for finish, which writes all that are left.
func (s *soak) produce() (finish func()) {
	write := func(upTo int) {
		for id := int(s.put.Load()); id < upTo; id++ {
			_, _, err := s.server.Put(rig.Stream, fmt.Sprint("key-", id%soakKeys), []byte(strconv.Itoa(id)))
			assert.NoError(s.t, err)
			s.put.Add(1)
		}
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	var producer sync.WaitGroup
	s.t.Cleanup(producer.Wait)
	began := time.Now()
	producer.Go(func() {
		for ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
			share := min(0.9, time.Since(began).Seconds()/soakTime.Seconds())
			write(int(share * float64(*records)))
		}
	})
	return func() {
		cancel()
		producer.Wait()
		write(*records)
	}
}

func (s *soak) applied() int64 { return s.db.number("SELECT SUM(n) FROM sums") }

// catchUp waits until every key has the records that were written a second after the step.
func (s *soak) catchUp(step string) {
	began := time.Now()
	time.Sleep(time.Second)
	target := s.put.Load()
	for s.db.number("SELECT MIN(last_id) FROM sums") < target-soakKeys {
		require.Less(s.t, time.Since(began), patience, "catching up after %s", step)
		time.Sleep(100 * time.Millisecond)
	}
	s.t.Logf("%s: caught up with %d records in %s", step, target, time.Since(began).Round(100*time.Millisecond))
}

func (s *soak) requireExactSums() {
	type sum struct{ n, total, disorder int }
	want := make([]sum, soakKeys)
	for id := range *records {
		want[id%soakKeys].n++
		want[id%soakKeys].total += id
	}
	got := make([]sum, soakKeys)
	for key := range got {
		row := s.db.QueryRow("SELECT n, total, disorder FROM sums WHERE id = " + strconv.Itoa(key))
		require.NoError(s.t, row.Scan(&got[key].n, &got[key].total, &got[key].disorder))
	}
	require.Equal(s.t, want, got)
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	lines  chan string
	exited chan struct{}
}

// start runs a worker that finds the server, as it would AWS, through its environment.
func (s *soak) start(name string) *process {
	self, err := os.Executable()
	require.NoError(s.t, err)
	p := &process{t: s.t, cmd: exec.Command(self), lines: make(chan string, 2), exited: make(chan struct{})}
	p.cmd.Env = []string{
		fmt.Sprintf("%s=%d %s %s", workerVariable, s.db.dialect, s.db.driver, s.db.dsn), "HOME=" + s.t.TempDir(),
		"AWS_ENDPOINT_URL=" + s.url, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + name, "AWS_SECRET_ACCESS_KEY=test",
	}
	var log bytes.Buffer
	p.cmd.Stderr = &log
	_, err = p.cmd.StdinPipe() // the worker exits when this closes
	require.NoError(s.t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			p.lines <- lines.Text()
		}
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	s.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // it has exited already, unless the test failed
		<-p.exited
		if s.t.Failed() {
			s.t.Logf("%s (%s) logged:\n%s", name, p.cmd.ProcessState, &log)
		}
	})
	p.await("started")
	return p
}

func (p *process) await(line string) {
	select {
	case printed := <-p.lines:
		require.Equal(p.t, line, printed)
	case <-time.After(patience):
		require.FailNow(p.t, "the worker has not printed "+line)
	}
}

func (p *process) signal(signal syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(signal)) }

func (p *process) holdATransaction() {
	p.signal(syscall.SIGUSR1)
	p.await("holding")
}

func (p *process) stop() {
	p.signal(syscall.SIGTERM)
	<-p.exited
	require.True(p.t, p.cmd.ProcessState.Success(), "%s", p.cmd.ProcessState)
}
