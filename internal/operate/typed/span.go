package typed

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	spanPart  = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)? ?|\.\d+ ?|an? )([a-z]+),? ?(?:and )?`)
	spanUnits = map[string]time.Duration{
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "wk": 7 * day, "wks": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
	unevenUnit = regexp.MustCompile(`(?i)^(mos?|months?|y|yrs?|years?)$`)
)

// Span reads a length of time such as "1d 12h" or "90 minutes".
func Span(text string) (time.Duration, error) {
	if text = Clean(text); text == "" {
		return 0, ErrUnknown
	}
	var total float64
	var doubt error
	for first := true; text != ""; first = false {
		part := spanPart.FindStringSubmatch(text)
		if part == nil {
			return 0, ErrUnknown
		}
		text = text[len(part[0]):]
		unit := spanUnits[strings.ToLower(part[2])]
		switch {
		case part[2] == "M" && first: // after hours or days it can only be minutes
			doubt = errors.New("ambiguous: M could be minutes or months; use m for minutes, or d for days")
		case unevenUnit.MatchString(part[2]):
			doubt = errors.New("ambiguous: months and years differ in length; use d for days")
		case unit == 0:
			return 0, ErrUnknown
		}
		count, err := strconv.ParseFloat(strings.TrimSpace(part[1]), 64)
		if err != nil { // "an hour"
			count = 1
		}
		total += count * float64(unit)
	}
	const beyondRetention = 10 * 365 * day // and well short of an overflow
	return time.Duration(min(total, float64(beyondRetention))), doubt
}
