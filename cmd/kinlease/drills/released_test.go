//go:build unix && !race

package drills

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/release"
)

// process is testdata/consumer.
type process struct {
	orders  io.Writer
	records *bufio.Scanner
	cmd     *exec.Cmd
}

func (d *drill) spawn(binary string) process {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	cmd := exec.CommandContext(ctx, binary, app)
	cmd.Env = d.environment("released")
	stdin, err := cmd.StdinPipe()
	require.NoError(d.t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(d.t, err)
	require.NoError(d.t, cmd.Start())
	d.t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	return process{stdin, bufio.NewScanner(stdout), cmd}
}

func (p process) next() string {
	p.records.Scan()
	return p.records.Text()
}

func (p process) order(t *testing.T, line string) {
	_, err := fmt.Fprintln(p.orders, line)
	require.NoError(t, err)
}

func TestSkipIsSafeAgainstTheReleasedClient(t *testing.T) {
	t.Parallel()
	tree, _ := release.First.Trees(t)
	require.NoError(t, os.CopyFS(filepath.Join(string(tree), "drillconsumer"), os.DirFS("testdata/consumer")))
	binary := tree.Build(t, "drillconsumer")
	// stuck returns a client that is in the handler of the bad record, and the command that skips it.
	stuck := func(d *drill) (process, string) {
		record := d.put("bad", "a1")[0]
		p := d.spawn(binary)
		require.Equal(d.t, "bad", p.next())
		return p, "kinlease skip --app $APP --stream $STREAM --shard 0 --yes --record " + record
	}

	t.Run("it has the lease, and exits", func(t *testing.T) {
		d := newDrill(t)
		p, skip := stuck(d)
		assert.Contains(t, d.expect(0, skip), `Client "released" has the lease`)
		p.order(t, "fail")
		require.Error(t, p.cmd.Wait())
		assert.Equal(t, "a1", d.spawn(binary).next())
	})
	t.Run("it has the lease, and claims it again", func(t *testing.T) {
		d := newDrill(t)
		p, skip := stuck(d)
		d.expect(0, skip)
		p.order(t, "lose")
		assert.Equal(t, "a1", p.next())
	})
	t.Run("the skip lands between its read and its claim", func(t *testing.T) {
		d := newDrill(t)
		p, skip := stuck(d)
		p.order(t, "fail")
		require.Error(t, p.cmd.Wait())
		claiming, skipped := make(chan struct{}), make(chan struct{})
		noteClaim := sync.OnceFunc(func() { close(claiming) })
		d.Inject(func(c fake.Call) fake.Fault {
			if c.Caller == "released" && c.Operation == "UpdateItem" && strings.Contains(string(c.Body), "#shardId-000000000000") {
				noteClaim()
				select {
				case <-skipped:
				case <-t.Context().Done():
				}
			}
			return fake.Fault{}
		})
		p = d.spawn(binary)
		<-claiming
		d.expect(0, skip)
		close(skipped)
		assert.Equal(t, "a1", p.next())
	})
}
