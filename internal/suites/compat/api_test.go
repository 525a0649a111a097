//go:build unix

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/release"
)

func TestReleasedAPIIsKept(t *testing.T) {
	needAPIDiff(t)
	release.Each(t, func(t *testing.T, released, current release.Tree) {
		for _, change := range apiBreaks(t, released, current) {
			t.Errorf("%s\nUsers of the release depend on this: restore it, and add the new form beside it.", change)
		}
	})
}

func TestAPIComparisonReportsOnlyBreaks(t *testing.T) {
	needAPIDiff(t)
	module := func(files map[string]string) release.Tree {
		dir, contents := t.TempDir(), fstest.MapFS{"go.mod": {Data: []byte("module example.com/m\ngo 1.26\n")}}
		for name, text := range files {
			contents[name] = &fstest.MapFile{Data: []byte(text)}
		}
		require.NoError(t, os.CopyFS(dir, contents))
		return release.Tree(dir)
	}
	released := module(map[string]string{
		"m.go":            "package m; func Removed() {}; func Changed(int) {}; type Key struct{ A int }",
		"grown/g.go":      "package grown; type T struct{ A int }",
		"gone/g.go":       "package gone",
		"internal/i/i.go": "package i",
		"cmd/main.go":     "package main; func main() {}",
	})
	current := module(map[string]string{
		"m.go":       "package m; func Changed(string) {}; type Key struct{ A int; b []int }",
		"grown/g.go": "package grown; type T struct{ A, B int }; func Added() {}",
		"added/a.go": "package added",
	})
	assert.ElementsMatch(t, []string{
		"example.com/m: Removed: removed",
		"example.com/m: Changed: changed from func(int) to func(string)",
		"example.com/m: Key: old is comparable, new is not",
		"example.com/m/gone: package removed",
	}, apiBreaks(t, released, current))
}

func needAPIDiff(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("apidiff"); err != nil {
		release.Unavailable(t, "%v: run `make compat`, which installs it", err)
	}
}

// apiBreaks returns the incompatible changes to the released public packages.
func apiBreaks(t *testing.T, released, current release.Tree) []string {
	var breaks []string
	remaining := publicPackages(t, current)
	for _, pkg := range publicPackages(t, released) {
		t.Log("comparing", pkg)
		if !slices.Contains(remaining, pkg) {
			breaks = append(breaks, pkg+": package removed")
			continue
		}
		exported := filepath.Join(t.TempDir(), "released.api")
		released.MustRun(t, "apidiff", "-w", exported, pkg)
		// apidiff succeeds whatever it finds, and prints one change on each line.
		for line := range strings.Lines(current.MustRun(t, "apidiff", "-incompatible", exported, pkg)) {
			breaks = append(breaks, pkg+": "+strings.TrimSpace(strings.TrimPrefix(line, "- ")))
		}
	}
	return breaks
}

// publicPackages returns the packages that another module can import.
func publicPackages(t *testing.T, dir release.Tree) []string {
	listed := dir.MustRun(t, "go", "list", "-find", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	public := slices.DeleteFunc(strings.Fields(listed), func(pkg string) bool {
		return slices.Contains(strings.Split(pkg, "/"), "internal")
	})
	require.NotEmpty(t, public, "public packages in %s", dir)
	return public
}
