package operate

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhenAcceptsTimes(t *testing.T) {
	for want, texts := range map[string][]string{
		"oldest":               {"oldest", " Oldest ", "TRIM_HORIZON", "trim-horizon", "Trim Horizon", "earliest", "beginning", "\ufeffoldest\r"},
		"2026-03-01T00:00:00Z": {"2026-03-01", "2026/03/01", "2026-03-01 UTC", "1 March 2026"},
		"2026-03-01T14:00:00Z": {
			"2026-03-01T13:00-01:00", "2026-03-01 14:00Z", "2026-03-01  14:00 utc", "2026-03-01T15:00+01", "2026-03-01 19:30 +0530",
			"March 1, 2026 at 3:00\u202fPM GMT+1", "2026-03-01 09:00 −05:00", "@1772373600", "AT_TIMESTAMP:2026-03-01T14:00Z",
		},
		"2026-03-01T14:00:05Z": {
			"2026-03-01T14:00:05.5Z", "2026-03-01t14:00:05z", "2026-03-01 16:00:05+02:00", "2026-03-01T16:00:05.123+0200", "@1772373605.25",
			"2026-03-01 14:00:05,123 UTC", "2026-03-01 15:00:05.000000001 +0100 CET", `"2026-03-01T14:00:05Z"`, "2026/03/01 14:00:05 GMT",
			"March 01, 2026, 15:00:05 (UTC+01:00)", "Sun, 01 Mar 2026 14:00:05 +0000", "Sun Mar  1 14:00:05 UTC 2026", "[01/Mar/2026:06:00:05 -0800]",
		},
	} {
		for _, text := range texts {
			var w When
			require.NoError(t, w.Set(text), text)
			assert.Equal(t, want, Stamp(w.at), text)
			assert.False(t, w.relative, text)
		}
	}
}

func TestWhenAcceptsAges(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"latest": 0, "LATEST": 0, "Now": 0, "2h ago": 2 * time.Hour, " 2 HOURS  AGO ": 2 * time.Hour, "1.5 hours ago": 90 * time.Minute,
		"1d 12h30m ago": 36*time.Hour + 30*time.Minute, "1H30M ago": 90 * time.Minute, "1 hr, 5 mins and 3 secs ago": 65*time.Minute + 3*time.Second,
		"an hour ago": time.Hour, "1 week ago": 7 * 24 * time.Hour, "99999999999d ago": 10 * 365 * 24 * time.Hour,
	} {
		var w When
		require.NoError(t, w.Set(text), text)
		assert.True(t, w.relative, text)
		assert.Equal(t, want, w.ago, text)
	}
}

func TestWhenAcceptsRecords(t *testing.T) {
	for text, want := range map[string]string{
		"at:123": "at:123", "AFTER: 123 / 4": "after:123/4", "AT_SEQUENCE_NUMBER:0123/0": "at:123", `after_sequence_number="123"`: "after:123",
	} {
		var w When
		require.NoError(t, w.Set(text), text)
		assert.Equal(t, want, w.String())
	}
}

func TestWhenSaysWhyItRefuses(t *testing.T) {
	for text, reason := range map[string]string{
		"2026-03-01T14:00:00": "no time zone", "2026-03-01 14:00": "no time zone", "Sun Mar 1 14:00:05 2026": "no time zone",
		"2026-03-01 14:00 CST": "abbreviation", "2026-03-01 14:00 ist": "abbreviation", "2026-03-01 14:00 +25:00": "not an offset",
		"01/03/2026": "either order", "01.03.2026 14:00 UTC": "either order", "14:00": "no date", "Yesterday": "time zone",
		"1772373600": "bare number", "@1772373600000": "milliseconds", strings.Repeat("49", 28): "at: or after:",
		"2h": "before or after", "2 Hours": "before or after", "2M ago": "minutes or months", "1 month ago": "differ in length",
		"at:": "is missing", "at:12x": "decimal digits", "after:4.9681e+55": "rounded", strings.Repeat("1h", 200) + " ago": "at most 256",
		"": "give oldest", "ago": "give oldest", "-2h ago": "give oldest", "5ms ago": "give oldest", "1,5h ago": "give oldest",
		"2026-02-30": "give oldest", "0001-01-01": "give oldest", "2026-03-01 14:00 PM UTC": "give oldest",
	} {
		assert.ErrorContains(t, new(When).Set(text), reason, text)
	}
}
