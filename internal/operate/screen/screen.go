// Package screen lays out text for people, and keeps what others wrote from acting on a terminal.
package screen

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// Width is how many columns a line may take.
const Width = 80

// Printable escapes what a terminal would act on or hide: control and format
// characters, and bytes that are not UTF-8.
func Printable(text string) string {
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

// Screen collects output for people. All that goes into it is made printable.
type Screen struct{ bytes.Buffer }

// Paragraph wraps text, and indents its later lines as far as its bullet.
func (s *Screen) Paragraph(bullet, text string) {
	line, column := bullet, len(bullet)
	for i, word := range strings.Fields(Printable(text)) {
		word = Shorten(word, Width-len(bullet))
		length := utf8.RuneCountInString(word)
		if i > 0 && column+1+length > Width {
			s.WriteString(line + "\n")
			line, column = strings.Repeat(" ", len(bullet)), len(bullet)
		} else if i > 0 {
			line, column = line+" ", column+1
		}
		line, column = line+word, column+length
	}
	s.WriteString(line + "\n")
}

// Verbatim writes an indented line, unless it is empty. It is not wrapped, so that it can be copied or searched for.
func (s *Screen) Verbatim(line string) {
	if line != "" {
		s.WriteString("  " + Printable(line) + "\n")
	}
}

// Table writes aligned rows after an empty line.
func (s *Screen) Table(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = io.WriteString(w, Printable(cell)+"\t")
		}
		_, _ = io.WriteString(w, "\n")
	}
	_ = w.Flush() // a Builder cannot fail
	s.WriteString("\n")
	for line := range strings.Lines(aligned.String()) {
		s.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// List writes paragraphs after an empty line, if there are any.
func (s *Screen) List(bullet string, items []string) {
	if len(items) > 0 {
		s.WriteString("\n")
	}
	for _, item := range items {
		s.Paragraph(bullet, item)
	}
}

// Shorten cuts out the middle, since names tend to differ at their ends.
func Shorten(text string, limit int) string {
	runes := []rune(Printable(text))
	if len(runes) <= limit {
		return string(runes)
	}
	head := (limit - 2) / 3
	return string(runes[:head]) + ".." + string(runes[len(runes)-(limit-2-head):])
}

// Count writes a number with its noun.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Age writes seconds in their two largest units, or "-" for none.
func Age(seconds *float64) string {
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
