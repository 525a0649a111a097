// Package typed reads values as people type or paste them. It refuses what is
// ambiguous, and says why.
package typed

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/kinlease/kinlease/internal/model"
)

// MaxLength is more bytes than any position needs.
const MaxLength = 256

// ErrUnknown means that a text does not resemble what was asked for.
var ErrUnknown = errors.New("it is in no known form")

// Clean drops what comes along when a value is copied: quotes and spaces around
// it, and invisible characters. Each run of spaces inside it becomes one.
func Clean(text string) string {
	visible := strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, text)
	return strings.Trim(strings.Join(strings.Fields(visible), " "), ` "'“”‘’`)
}

// Word is for a value out of a fixed set of lowercase words.
func Word(text string) string { return strings.ToLower(Clean(text)) }

// List splits values further at spaces and semicolons, and drops the empty ones.
func List(values []string) []string {
	var items []string
	for item := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(values, " "), ";", " ")) {
		if item = Clean(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

var shardPattern = regexp.MustCompile(`(?i)^(?:shard(?:[_-]?id)?[_-]?)?(\d+)$`)

// Shard returns the id that a shard's number or id stands for. Any other text is only cleaned.
func Shard(text string) string {
	text = Clean(text)
	if parts := shardPattern.FindStringSubmatch(text); parts != nil {
		if n, err := strconv.ParseUint(parts[1], 10, 64); err == nil {
			return fmt.Sprintf("shardId-%012d", n)
		}
	}
	return text
}

var (
	slash   = regexp.MustCompile(` ?/ ?`)
	rounded = regexp.MustCompile(`^\d[.,]\d+[eE]\+?\d+$`)
)

// Record reads SEQUENCE or SEQUENCE/INDEX.
func Record(text string) (model.Checkpoint, error) {
	switch text = slash.ReplaceAllString(Clean(text), "/"); {
	case text == "":
		return model.Checkpoint{}, errors.New("the sequence number is missing")
	case rounded.MatchString(text):
		return model.Checkpoint{}, fmt.Errorf("%.40s is a sequence number that some program has rounded: copy all its digits, as text", text)
	}
	return model.ParseCheckpoint(text)
}
