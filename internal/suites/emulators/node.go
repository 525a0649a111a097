package emulators

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// program describes how to run a server from the npm directory.
type program struct {
	args, env []string
	// port is the port it asks for, which preload.js replaces with a free one.
	port string
}

var (
	dynalite = program{
		args: []string{"node_modules/dynalite/cli.js", "--port=8000", "--createTableMs=50", "--deleteTableMs=50"},
		port: "8000",
	}
	kinesisLocal = program{
		args: []string{"node_modules/kinesis-local/main.js"},
		env: []string{
			"KINESIS_MOCK_PLAIN_PORT=4568", "KINESIS_MOCK_CERT_PATH=node_modules/kinesis-local/server.json",
			"LOG_LEVEL=ERROR", "SHARD_LIMIT=1000", "ON_DEMAND_STREAM_COUNT_LIMIT=100",
			"CREATE_STREAM_DURATION=50ms", "DELETE_STREAM_DURATION=50ms",
			"SPLIT_SHARD_DURATION=50ms", "MERGE_SHARDS_DURATION=50ms",
		},
		port: "4568",
	}
)

// install runs npm ci unless its result is newer than the lock file, and returns the npm directory.
// The underscore in that directory's name hides node_modules from Go's tools.
func install(ctx context.Context) (string, error) {
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module's directory: %w", err)
	}
	dir := filepath.Join(filepath.Dir(strings.TrimSpace(string(goMod))), "internal", "suites", "emulators", "_npm")
	lock, err := os.Stat(filepath.Join(dir, "package-lock.json"))
	if err != nil {
		return "", err
	}
	installed, err := os.Stat(filepath.Join(dir, "node_modules", ".package-lock.json"))
	if err == nil && !installed.ModTime().Before(lock.ModTime()) {
		return dir, nil
	}
	npm := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
	npm.Dir = dir
	if output, err := npm.CombinedOutput(); err != nil {
		return "", fmt.Errorf("npm ci in %s: %w\n%s", dir, err, output)
	}
	return dir, nil
}

type process struct {
	cmd *exec.Cmd
	// lifeline is the server's standard input. The server exits when it closes.
	lifeline io.Closer
}

// launch starts a server and returns its URL once it listens.
func (s *Servers) launch(ctx context.Context, dir string, p program) (string, error) {
	cmd := exec.Command("node", append([]string{"-r", "./preload.js"}, p.args...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), p.env...), os.Stderr
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return "", err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", fmt.Errorf("start %s: %w", p.args[0], err)
	}
	s.processes = append(s.processes, &process{cmd: cmd, lifeline: lifeline})

	defer context.AfterFunc(ctx, func() { _ = stdout.Close() })()
	var output strings.Builder
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if port, ok := strings.CutPrefix(lines.Text(), "port "+p.port+" is at "); ok {
			go func() { _, _ = io.Copy(io.Discard, stdout) }() // A full pipe would stall the server.
			return "http://127.0.0.1:" + port, nil
		}
		fmt.Fprintln(&output, lines.Text())
	}
	return "", fmt.Errorf("%s exited or ran out of time before it listened; it printed %q", p.args[0], output.String())
}

func (p *process) stop() {
	// The errors only say that the process has already ended, or that it was killed.
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
