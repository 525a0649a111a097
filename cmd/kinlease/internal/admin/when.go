package admin

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// When is a place in a stream as an operator wrote it. The zero value is none.
type When struct {
	text     string
	at       time.Time // zero for the oldest record
	relative bool
	ago      time.Duration
}

var (
	spanPattern = regexp.MustCompile(`(\d+(?:\.\d+)?) *([a-zA-Z]+) *`)
	spanUnits   = map[string]time.Duration{
		"s": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
	}
	ambiguities = []struct {
		pattern *regexp.Regexp
		reason  string
	}{
		{regexp.MustCompile(`^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?$`), "it has no time zone; end it with Z or an offset such as +02:00"},
		{regexp.MustCompile(`:\d\d *[A-Z]{3,5}$`), "one abbreviation can name several time zones; use Z or an offset such as +02:00"},
		{regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`), "day and month could be in either order; write YYYY-MM-DD"},
		{regexp.MustCompile(`^\d\d?:\d\d`), "it has no date; write YYYY-MM-DDTHH:MM:SSZ"},
		{regexp.MustCompile(`^\d+$`), "a bare number could be seconds, milliseconds or a date; write YYYY-MM-DDTHH:MM:SSZ"},
		{regexp.MustCompile(`^(today|yesterday)$`), `it depends on the time zone; give a date, or say "24h ago"`},
		{regexp.MustCompile(`\d *M +ago$`), "M could be minutes or months; use m for minutes, or d for days"},
	}
)

// Set parses oldest, latest, an RFC 3339 time, a date (midnight UTC) or "2h ago".
// With String and Type it makes a When a flag.
func (w *When) Set(text string) error {
	text = strings.TrimSpace(text)
	span, saysAgo := strings.CutSuffix(text, " ago")
	ago, isSpan := parseSpan(span)
	switch {
	case text == "oldest" || text == "latest":
		*w = When{text: text, relative: text == "latest"}
		return nil
	case isSpan && saysAgo:
		*w = When{text: text, relative: true, ago: ago}
		return nil
	case isSpan:
		return fmt.Errorf("ambiguous: it could be before or after now; write %q, with the quotes", text+" ago")
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", time.DateOnly} {
		if at, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil && at.Year() >= 1970 {
			*w = When{text: text, at: at}
			return nil
		}
	}
	for _, a := range ambiguities {
		if a.pattern.MatchString(text) {
			return errors.New("ambiguous: " + a.reason)
		}
	}
	return errors.New(`give oldest, latest, a time (2026-03-01T14:00:00Z), a date (2026-03-01) or an age ("2h ago")`)
}

func parseSpan(text string) (time.Duration, bool) {
	var total float64
	for _, part := range spanPattern.FindAllStringSubmatch(text, -1) {
		count, err := strconv.ParseFloat(part[1], 64)
		if err != nil || spanUnits[part[2]] == 0 {
			return 0, false
		}
		total += count * float64(spanUnits[part[2]])
	}
	const beyondRetention = 10 * 365 * 24 * time.Hour // and well short of an overflow
	return time.Duration(min(total, float64(beyondRetention))), text != "" && spanPattern.ReplaceAllString(text, "") == ""
}

func (w *When) String() string { return w.text }

// Type names the flag's value in the help.
func (*When) Type() string { return "WHEN" }

func (w *When) latest() bool { return w.relative && w.ago == 0 }

// resolve returns the time by Kinesis's clock, or zero for the oldest record.
// A relative time is fixed by the first call.
func (w *When) resolve(s *Stream) (time.Time, error) {
	earliest, latest := s.Clock().At(time.Now())
	if w.relative && w.at.IsZero() {
		w.at = earliest.Add(-w.ago)
	}
	if w.at.After(latest) {
		return time.Time{}, fmt.Errorf("%s is in the future: Kinesis's clock reads %s", w.text, Stamp(earliest))
	}
	return w.at.Truncate(time.Millisecond), nil
}

// Stamp writes a time as the command prints it.
func Stamp(t time.Time) string {
	if t.IsZero() {
		return "oldest"
	}
	return t.UTC().Format(time.RFC3339)
}
