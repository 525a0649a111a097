//go:build unix

package compat

import (
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/release"
)

func TestReleasedVerbsAndFlagsAreKept(t *testing.T) { release.Each(t, compareCommands) }

func compareCommands(t *testing.T, released, current release.Tree) {
	before := describeCommand(t, released.Build(t, "cmd/kinlease"))
	after := describeCommand(t, current.Build(t, "cmd/kinlease"))

	// If the help's layout were misread, both descriptions could be equal and say nothing.
	require.Equal(t, flagSpec{Shorthand: "n", Type: "uint"}, before["kinlease tail"]["limit"])
	require.Equal(t, flagSpec{Type: "custom", Default: "latest"}, before["kinlease tail"]["from"])
	require.Equal(t, flagSpec{Type: "duration", Default: "5s"}, before["kinlease status"]["interval"])
	require.Equal(t, flagSpec{Type: "bool"}, before["kinlease status"]["json"])
	require.Equal(t, flagSpec{Type: "string"}, before["kinlease status"]["app"])
	require.Equal(t, flagSpec{Type: "list", Default: "[consumer]"}, before["kinlease iam-policy"]["for"])

	for _, change := range commandBreaks(before, after) {
		t.Errorf("%s\nScripts written for the release depend on this: restore it.", change)
	}
}

func TestCommandComparisonReportsOnlyBreaks(t *testing.T) {
	released := verbs{"tail": {"limit": {Shorthand: "n", Type: "uint", Default: "1"}, "json": {Type: "bool"}}}
	for name, test := range map[string]struct {
		change func(verbs)
		breaks string
	}{
		"verb added":      {change: func(v verbs) { v["head"] = nil }},
		"flag added":      {change: func(v verbs) { v["tail"]["raw"] = flagSpec{Type: "bool"} }},
		"shorthand added": {change: func(v verbs) { v["tail"]["json"] = flagSpec{Shorthand: "j", Type: "bool"} }},

		"verb removed":      {func(v verbs) { delete(v, "tail") }, "tail: verb removed"},
		"flag removed":      {func(v verbs) { delete(v["tail"], "json") }, "tail --json: flag removed"},
		"shorthand removed": {func(v verbs) { v["tail"]["limit"] = flagSpec{"", "uint", "1"} }, "tail --limit: changed"},
		"type changed":      {func(v verbs) { v["tail"]["limit"] = flagSpec{"n", "duration", "1"} }, "tail --limit: changed"},
		"default changed":   {func(v verbs) { v["tail"]["limit"] = flagSpec{"n", "uint", "2"} }, "tail --limit: changed"},
	} {
		t.Run(name, func(t *testing.T) {
			current := verbs{"tail": maps.Clone(released["tail"])}
			test.change(current)
			if breaks := commandBreaks(released, current); test.breaks == "" {
				assert.Empty(t, breaks)
			} else if assert.Len(t, breaks, 1) {
				assert.Contains(t, breaks[0], test.breaks)
			}
		})
	}
}

// verbs maps each verb, such as "kinlease tail", to its flags by name, inherited ones included.
type verbs map[string]map[string]flagSpec

type flagSpec struct{ Shorthand, Type, Default string }

func commandBreaks(released, current verbs) []string {
	var breaks []string
	for verb, flags := range released {
		if _, kept := current[verb]; !kept {
			breaks = append(breaks, verb+": verb removed")
			continue
		}
		for name, before := range flags {
			after, kept := current[verb][name]
			if before.Shorthand == "" {
				after.Shorthand = "" // a new shorthand is an addition
			}
			if !kept {
				breaks = append(breaks, fmt.Sprintf("%s --%s: flag removed", verb, name))
			} else if after != before {
				breaks = append(breaks, fmt.Sprintf("%s --%s: changed from %+v to %+v", verb, name, before, after))
			}
		}
	}
	slices.Sort(breaks)
	return breaks
}

var (
	verbLine = regexp.MustCompile(`(?m)^  (\S+)`)
	// The groups are the shorthand, the name and the default.
	flagLine = regexp.MustCompile(`(?m)^  (?:-(\w),|   ) --([\w-]+).*?(?: \(default (.*)\))?$`)
)

// describeCommand reads the help of a binary and of every verb under it.
func describeCommand(t *testing.T, binary string) verbs {
	described := verbs{}
	for queue := [][]string{nil}; len(queue) > 0; queue = queue[1:] {
		verb := queue[0]
		help, err := runWithHelp(binary, verb...)
		require.NoError(t, err, help)

		flags := map[string]flagSpec{}
		for _, match := range flagLine.FindAllStringSubmatch(section(help, "Flags:")+section(help, "Global Flags:"), -1) {
			flags[match[2]] = flagSpec{Shorthand: match[1], Type: flagType(t, binary, verb, match[2]), Default: match[3]}
		}
		described[strings.Join(append([]string{"kinlease"}, verb...), " ")] = flags
		for _, match := range verbLine.FindAllStringSubmatch(section(help, "Available Commands:"), -1) {
			queue = append(queue, append(slices.Clone(verb), match[1]))
		}
	}
	return described
}

// section returns the lines from a heading to the next empty line.
func section(help, heading string) string {
	_, rest, _ := strings.Cut(help, "\n"+heading+"\n")
	lines, _, _ := strings.Cut(rest, "\n\n")
	return lines + "\n"
}

// flagType tells a flag's type by which parser refuses a lone quotation mark. The
// help does not give the type: it shows a placeholder such as NAME instead.
func flagType(t *testing.T, binary string, verb []string, name string) string {
	output, err := runWithHelp(binary, append(slices.Clone(verb), "--"+name+`="`)...)
	if err == nil {
		return "string"
	}
	require.Contains(t, output, "invalid argument", "%v --%s: %v", verb, name, err)
	for message, flagType := range map[string]string{
		"strconv.ParseBool": "bool", "strconv.ParseInt": "int", "strconv.ParseUint": "uint", "strconv.ParseFloat": "float",
		"time: invalid duration": "duration", "in quoted-field": "list",
	} {
		if strings.Contains(output, message) {
			return flagType
		}
	}
	return "custom"
}

// runWithHelp adds --help, with which the command parses its flags and runs no verb.
func runWithHelp(binary string, args ...string) (string, error) {
	cmd := exec.Command(binary, append(slices.Clone(args), "--help")...)
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	output, err := cmd.CombinedOutput()
	return string(output), err
}
