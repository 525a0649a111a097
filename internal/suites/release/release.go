// Package release builds the released commits, for the suites that compare with them.
package release

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Commit is a version that users run.
type Commit string

// The releases.
const (
	First Commit = "05f0f674c1885304a3e8c03b0faa91a7260a115c"
	Last  Commit = "d26924bb42e78ffe7b15196463449f606a16bd03"
)

var all = []Commit{First, Last}

// requiredVariable, when set, turns every skip into a failure.
const requiredVariable = "KINLEASE_COMPAT_REQUIRED"

// Tree is a directory that holds one version of a module.
type Tree string

// Each runs a subtest for every release, named for its commit, with what Trees returns.
func Each(t *testing.T, test func(t *testing.T, released, current Tree)) {
	t.Helper()
	for _, commit := range all {
		t.Run(string(commit[:7]), func(t *testing.T) {
			released, current := commit.Trees(t)
			test(t, released, current)
		})
	}
}

// Trees returns a new copy of the released commit, and the working tree. It is for a test of a suite.
func (c Commit) Trees(t testing.TB) (released, current Tree) {
	t.Helper()
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	released, current = Tree(t.TempDir()), Tree(root)

	_, err = current.Run("git", "cat-file", "-e", string(c)+"^{commit}")
	if err != nil {
		Unavailable(t, "commit %.7s is not in git history: use a full clone, or run `git fetch --unshallow`\n%v", c, err)
	}
	archive := filepath.Join(t.TempDir(), "released.tar")
	current.MustRun(t, "git", "archive", "--output", archive, string(c))
	released.MustRun(t, "tar", "-xf", archive)
	require.NoError(t, current.trackForTestCache())
	return released, current
}

// Unavailable skips a test for want of a tool or the commit, unless the comparison is required.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv(requiredVariable) != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// trackForTestCache lists every source directory. The go command reuses a test's
// result until something that the test itself has opened changes, and does not
// see what child processes read.
func (dir Tree) trackForTestCache() error {
	return filepath.WalkDir(string(dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != string(dir) && strings.ContainsAny(entry.Name()[:1], "._") {
			return filepath.SkipDir
		}
		return err
	})
}

// Run returns a program's standard output.
func (dir Tree) Run(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = string(dir), &stderr
	cmd.Env = append(cmd.Environ(), "GOWORK=off") // only the tree's own go.mod counts
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return string(stdout), nil
}

// MustRun is Run for a program that must succeed.
func (dir Tree) MustRun(t testing.TB, program string, args ...string) string {
	t.Helper()
	stdout, err := dir.Run(program, args...)
	require.NoError(t, err)
	return stdout
}

// Build returns the path of a main package's binary. It gives the compiler no
// flags, so that the SDK comes from the same build cache entries as for other tests.
func (dir Tree) Build(t testing.TB, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(pkg))
	dir.MustRun(t, "go", "build", "-buildvcs=false", "-o", binary, "./"+pkg)
	return binary
}
