//go:build unix

package soak

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// process is a consumer, as the test sees it.
type process struct {
	name      string
	cmd       *exec.Cmd
	announced atomic.Pointer[state]
	signalled bool // to end
	exited    chan struct{}
	log       bytes.Buffer // for reading once exited is closed

	journal *journal
	handled int // entries tallied
}

// start runs a consumer that finds the server, as it would AWS, through its environment.
func (s *scenario) start(name string) *process {
	self, err := os.Executable()
	require.NoError(s.t, err)
	p := &process{name: name, cmd: exec.Command(self), exited: make(chan struct{})}
	p.announced.Store(&state{})
	dir := s.t.TempDir()
	path := filepath.Join(dir, "journal")
	p.journal, err = createJournal(path, 2**records)
	require.NoError(s.t, err)
	p.cmd.Env = []string{
		journalVariable + "=" + path, "HOME=" + dir, "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"AWS_ENDPOINT_URL=" + s.url, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + name, "AWS_SECRET_ACCESS_KEY=test",
	}
	p.cmd.Stderr = &p.log
	_, err = p.cmd.StdinPipe() // the consumer exits when this closes
	require.NoError(s.t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, p.cmd.Start())

	go func() {
		defer close(p.exited)
		for lines, next := json.NewDecoder(stdout), new(state); lines.Decode(next) == nil; next = new(state) {
			p.announced.Store(next)
		}
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	s.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // it has already exited, unless the test failed
		<-p.exited
		assert.NoError(s.t, p.journal.close())
		if s.t.Failed() {
			s.t.Logf("%s (%s) logged:\n%s", name, p.cmd.ProcessState, &p.log)
		}
	})
	s.processes = append(s.processes, p)
	return p
}

func (p *process) state() state { return *p.announced.Load() }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (s *scenario) signal(p *process, signal syscall.Signal) {
	require.NoError(s.t, p.cmd.Process.Signal(signal))
}

// end signals the processes together, and waits for them to exit.
func (s *scenario) end(signal syscall.Signal, processes ...*process) {
	for _, p := range processes {
		p.signalled = true
		s.signal(p, signal)
	}
	for _, p := range processes {
		s.until(p.name+" exits", func() bool { return !p.running() })
		s.tally()
		if signal == syscall.SIGKILL {
			s.allowRepeats(p)
		} else {
			require.True(s.t, p.cmd.ProcessState.Success(), "%s: %s", p.name, p.cmd.ProcessState)
		}
	}
}
