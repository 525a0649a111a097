package typed

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	unixSeconds = regexp.MustCompile(`^@ ?(\d+)(\.\d+)?$`)
	// The groups are the time of day, AM or PM, and the zone.
	clockPattern = regexp.MustCompile(`(?:^|[ T_:])(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)(?: ?([AP]M))? ?(.*)$`)
	// The groups are the sign, the hours and the minutes. Go prints a zone's name after its offset.
	offsetPattern = regexp.MustCompile(`^(?:Z|UTC?|GMT|(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?(?: [A-Z]{2,5}| [+-]\d+)?)$`)
	// The date command prints the year last.
	trailingYear = regexp.MustCompile(` \d{4}$`)
	weekday      = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]* `)

	dateLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "Jan 2 2006", "January 2 2006", "2 Jan 2006", "2 January 2006", "2/Jan/2006", "2-Jan-2006",
	}
	ambiguities = []struct {
		pattern *regexp.Regexp
		reason  string
	}{
		{regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`), "day and month could be in either order; write YYYY-MM-DD"},
		{regexp.MustCompile(`^\d\d?:\d\d`), "it has no date; write YYYY-MM-DDTHH:MM:SSZ"},
		{regexp.MustCompile(`^\d{20,}(/\d+)?$`), "a sequence number could be the first record to read or the last one read; put at: or after: before it"},
		{regexp.MustCompile(`^\d+(\.\d+)?$`), "a bare number could be seconds, milliseconds or a date; for Unix seconds, put @ before it"},
		{regexp.MustCompile(`^(TODAY|YESTERDAY)\b`), `it depends on the time zone; give a date, or say "24h ago"`},
	}
)

// Time reads a date, which means midnight UTC, a date and time with its zone, or @ and Unix seconds.
func Time(text string) (time.Time, error) {
	text = Clean(strings.NewReplacer("(", " ", ")", " ", "[", " ", "]", " ", "−", "-", ", ", " ").Replace(strings.ToUpper(Clean(text))))
	if parts := unixSeconds.FindStringSubmatch(text); parts != nil {
		return unixTime(parts[1], parts[2])
	}
	for _, a := range ambiguities {
		if a.pattern.MatchString(text) {
			return time.Time{}, errors.New("ambiguous: " + a.reason)
		}
	}
	text = weekday.ReplaceAllString(text, "")
	date, clock, clockLayout, zone := text, "", "", "Z"
	if parts := clockPattern.FindStringSubmatch(text); parts != nil {
		date = strings.TrimSuffix(strings.TrimSpace(strings.TrimSuffix(text, parts[0])), " AT") + trailingYear.FindString(" "+parts[3])
		zone = strings.TrimSpace(trailingYear.ReplaceAllString(" "+parts[3], ""))
		clock, clockLayout = " "+parts[1]+parts[2], " 15:04"
		if parts[2] != "" {
			clockLayout = " 3:04"
		}
		if strings.Count(clock, ":") == 2 {
			clockLayout += ":05"
		}
		if parts[2] != "" {
			clockLayout += "PM"
		}
	} else if day, ok := strings.CutSuffix(text, " UTC"); ok {
		date = day
	}
	for _, layout := range dateLayouts {
		if at, err := time.Parse(layout+clockLayout, date+clock); err == nil && at.Year() >= 1970 {
			offset, err := zoneOffset(zone)
			return at.Add(-offset), err
		}
	}
	return time.Time{}, ErrUnknown
}

func unixTime(seconds, fraction string) (time.Time, error) {
	const maxDigits = 10 // until the year 2286
	if len(seconds) > maxDigits {
		return time.Time{}, fmt.Errorf("ambiguous: %d digits are too many for Unix seconds; if it is in milliseconds, drop the last three", len(seconds))
	}
	whole, _ := strconv.ParseInt(seconds, 10, 64) // the pattern has checked both
	part, _ := time.ParseDuration("0" + fraction + "s")
	return time.Unix(whole, 0).Add(part).UTC(), nil
}

func zoneOffset(zone string) (time.Duration, error) {
	parts := offsetPattern.FindStringSubmatch(zone)
	switch {
	case zone == "":
		return 0, errors.New("ambiguous: it has no time zone; end it with Z, UTC or an offset such as +02:00")
	case parts == nil && strings.Trim(zone, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "":
		return 0, errors.New("ambiguous: one abbreviation can name several time zones; use Z, UTC or an offset such as +02:00")
	case parts == nil:
		return 0, ErrUnknown
	}
	hours, _ := strconv.Atoi(cmp.Or(parts[2], "0")) // the pattern has checked both
	minutes, _ := strconv.Atoi(cmp.Or(parts[3], "0"))
	if hours > 23 || minutes > 59 {
		return 0, fmt.Errorf("%s is not an offset from UTC: write it as +02:00", zone)
	}
	offset := time.Duration(hours)*time.Hour + time.Duration(minutes)*time.Minute
	if parts[1] == "-" {
		return -offset, nil
	}
	return offset, nil
}
