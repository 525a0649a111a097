package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kinlease/kinlease/internal/suites/account"
)

const suitesDir = "internal/suites/integration"

// suites is the test binary of the conformance and integration suites. It is run without
// `go test`, since killing that would leave the binary running and creating things.
type suites struct{ binary string }

func buildSuites(ctx context.Context) (suites, error) {
	dir, err := os.MkdirTemp("", "kinlease-test-aws")
	if err != nil {
		return suites{}, err
	}
	s := suites{filepath.Join(dir, "integration.test")}
	build := exec.CommandContext(ctx, "go", "test", "-c", "-tags", "integration", "-o", s.binary, "./"+suitesDir)
	if output, err := build.CombinedOutput(); err != nil {
		s.discard()
		return suites{}, fmt.Errorf("build the suites: %w\n%s", err, output)
	}
	return s, nil
}

func (s suites) discard() { _ = os.RemoveAll(filepath.Dir(s.binary)) }

// run returns once the process has ended.
func (s suites) run(ctx context.Context, accountID string, run account.Run) error {
	cmd := exec.CommandContext(ctx, s.binary, "-test.v", "-test.timeout=40m", "-test.parallel=3", "-aws-account="+accountID, "-aws-run="+run.ID)
	cmd.Dir, cmd.Stdout, cmd.Stderr = suitesDir, os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the suites failed, as shown above: %w", err)
	}
	return nil
}
