package admin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhenAcceptsTimes(t *testing.T) {
	for text, want := range map[string]string{
		"oldest":                    "oldest",
		"2026-03-01":                "2026-03-01T00:00:00Z",
		"2026-03-01T14:00:05.5Z":    "2026-03-01T14:00:05Z",
		"2026-03-01 14:00:05+02:00": "2026-03-01T12:00:05Z",
		"2026-03-01T14:00-01:00":    "2026-03-01T15:00:00Z",
	} {
		var w When
		require.NoError(t, w.Set(text))
		assert.Equal(t, want, Stamp(w.at))
		assert.False(t, w.relative)
	}
}

func TestWhenAcceptsAges(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"latest": 0, "2h ago": 2 * time.Hour, "1.5 hours ago": 90 * time.Minute, "1d 12h30m ago": 36*time.Hour + 30*time.Minute,
		"99999999999d ago": 10 * 365 * 24 * time.Hour,
	} {
		var w When
		require.NoError(t, w.Set(text))
		assert.Equal(t, When{text: text, relative: true, ago: want}, w)
	}
}

func TestWhenSaysWhyItRefuses(t *testing.T) {
	for text, reason := range map[string]string{
		"2026-03-01T14:00:00": "no time zone", "2026-03-01 14:00": "no time zone", "2026-03-01 14:00 CST": "abbreviation",
		"01/03/2026": "either order", "14:00": "no date", "1772373600": "bare number", "yesterday": "time zone",
		"2h": "before or after", "2M ago": "minutes or months",
		"": "give oldest", "ago": "give oldest", "-2h ago": "give oldest", "5ms ago": "give oldest",
		"2026-02-30": "give oldest", "0001-01-01": "give oldest",
	} {
		assert.ErrorContains(t, new(When).Set(text), reason, text)
	}
}
