package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const width = 80

// printable escapes what a terminal would act on or hide: control and format
// characters, and bytes that are not UTF-8.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(char)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(char), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// writeJSON writes one value. Beyond what JSON requires, it escapes all that printable does.
func writeJSON(w io.Writer, value any, indent string) error {
	var encoded, out bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

// screen collects output for people. All that goes into it is made printable.
type screen struct{ bytes.Buffer }

// paragraph wraps text, and indents its later lines as far as its bullet.
func (s *screen) paragraph(bullet, text string) {
	line, column := bullet, len(bullet)
	for i, word := range strings.Fields(printable(text)) {
		word = shorten(word, width-len(bullet))
		length := utf8.RuneCountInString(word)
		if i > 0 && column+1+length > width {
			s.WriteString(line + "\n")
			line, column = strings.Repeat(" ", len(bullet)), len(bullet)
		} else if i > 0 {
			line, column = line+" ", column+1
		}
		line, column = line+word, column+length
	}
	s.WriteString(line + "\n")
}

// table writes aligned rows after an empty line.
func (s *screen) table(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = io.WriteString(w, printable(cell)+"\t")
		}
		_, _ = io.WriteString(w, "\n")
	}
	_ = w.Flush() // a Builder cannot fail
	s.WriteString("\n")
	for line := range strings.Lines(aligned.String()) {
		s.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// list writes paragraphs after an empty line, if there are any.
func (s *screen) list(bullet string, items []string) {
	if len(items) > 0 {
		s.WriteString("\n")
	}
	for _, item := range items {
		s.paragraph(bullet, item)
	}
}

// shorten cuts out the middle, since names tend to differ at their ends.
func shorten(text string, limit int) string {
	runes := []rune(printable(text))
	if len(runes) <= limit {
		return string(runes)
	}
	head := (limit - 2) / 3
	return string(runes[:head]) + ".." + string(runes[len(runes)-(limit-2-head):])
}

// age writes seconds in their two largest units, or "-" for none.
func age(seconds *float64) string {
	if seconds == nil {
		return "-"
	}
	n := int(*seconds)
	switch d := time.Duration(n) * time.Second; {
	case d < time.Minute:
		return fmt.Sprintf("%ds", n)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", n/60, n%60)
	case d < 24*time.Hour:
		return fmt.Sprintf("%dh%02dm", n/3600, n/60%60)
	}
	return fmt.Sprintf("%dd%02dh", n/86400, n/3600%24)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
