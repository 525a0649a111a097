// Package remedy spells out the kinlease commands that errors tell an operator to run.
package remedy

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/kinlease/kinlease/internal/model"
)

// SingleOut is the advice for a record that failed together with others, and so may be sound.
const SingleOut = "it is only the first of several records that failed together; " +
	"to pass over the one at fault, have the handler call Fail on it alone"

// App is how the command finds an application. A table is empty if it has its default name.
type App struct{ Name, ClientsTable, LeaseTable string }

// Skip returns the command that passes over one record.
func (a App) Skip(stream model.StreamRef, shardID string, record model.Checkpoint) string {
	return a.command("skip", stream, "--shard", shardID, "--record", record.String(), "--yes")
}

// Reset returns the command that has a whole stream read from a time.
func (a App) Reset(stream model.StreamRef, to time.Time) string {
	return a.command("reset", stream, "--to", to.UTC().Format(time.RFC3339Nano), "--yes")
}

// Reopen returns the command that has a finished shard of an application with a sink read once more.
func (a App) Reopen(stream model.StreamRef, shardID string) string {
	return a.command("reset", stream, "--shard", shardID, "--to", "oldest", "--table-only", "--yes")
}

// Resume returns the command that ends the pause of some shards or, with none, all of a stream's pauses.
func (a App) Resume(stream model.StreamRef, shardIDs ...string) string {
	if len(shardIDs) == 0 {
		return a.command("resume", stream)
	}
	return a.command("resume", stream, "--shard", strings.Join(shardIDs, ","))
}

func (a App) command(verb string, stream model.StreamRef, more ...string) string {
	words := []string{"kinlease", verb, "--app", a.Name}
	if a.ClientsTable != "" {
		words = append(words, "--clients-table", a.ClientsTable)
	}
	if a.LeaseTable != "" {
		words = append(words, "--leases-table", a.LeaseTable)
	}
	words = append(append(words, "--stream", stream.String()), more...)
	for i, word := range words {
		words[i] = Quote(word)
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[a-zA-Z0-9_./:@,+-]+$`)

// Quote makes text one word for a shell, with nothing in it that a terminal would act on.
func Quote(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if plainWord.Match([]byte{b}) {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, `\%03o`, b)
		}
	}
	return "$'" + escaped.String() + "'"
}
