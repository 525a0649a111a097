package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// DynamoDB's limits.
const maxTags, maxTagKey, maxTagValue = 50, 128, 256

// tagPattern has none of the characters that Terraform or YAML would interpret between quotes.
var tagPattern = regexp.MustCompile(`^[\pL\pN\pZ+=._:/@-]*$`)

func parseTags(pairs []string) (map[string]string, error) {
	tags := map[string]string{}
	for _, pair := range pairs {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, value, isPair := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch earlier, repeated := tags[key]; {
		case !isPair || key == "":
			return nil, usage("--tag %.60q is not KEY=VALUE; a comma separates two tags", pair)
		case key == "Key" && slices.ContainsFunc(pairs, func(other string) bool { return strings.HasPrefix(strings.TrimSpace(other), "Value=") }):
			return nil, usage("--tag takes KEY=VALUE, such as team=payments, and not Key=team,Value=payments")
		case utf8.RuneCountInString(key) > maxTagKey || utf8.RuneCountInString(value) > maxTagValue:
			return nil, usage("--tag %.60q is too long: a key has at most %d characters, and a value %d", pair, maxTagKey, maxTagValue)
		case !tagPattern.MatchString(key + value):
			return nil, usage("--tag %q: a tag has only letters, digits, spaces and + - = . _ : / @", pair)
		case strings.HasPrefix(strings.ToLower(key), "aws:"):
			return nil, usage("--tag %q: keys that begin with aws: are AWS's own", pair)
		case repeated && earlier != value:
			return nil, usage("--tag gives the key %q two values", key)
		}
		if tags[key] = value; len(tags) > maxTags {
			return nil, usage("--tag: a table has at most %d tags", maxTags)
		}
	}
	return tags, nil
}

// terraformTags aligns the values, as `terraform fmt` does.
func terraformTags(tags map[string]string) string {
	if len(tags) == 0 {
		return ""
	}
	widest := 0
	for key := range tags {
		widest = max(widest, utf8.RuneCountInString(fmt.Sprintf("%q", key)))
	}
	lines := []byte("\n  tags = {\n")
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		lines = fmt.Appendf(lines, "    %-*q = %q\n", widest, key, tags[key])
	}
	return string(lines) + "  }\n"
}

func cloudFormationTags(tags map[string]string) string {
	if len(tags) == 0 {
		return ""
	}
	lines := []byte("      Tags:\n")
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		lines = fmt.Appendf(lines, "        - {Key: %q, Value: %q}\n", key, tags[key])
	}
	return string(lines)
}
