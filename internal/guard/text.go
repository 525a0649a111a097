package guard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kinlease/kinlease/internal/model"
)

// This file tells the application's words from the library's, since only the library's may go into the tables.

type quotedError struct {
	words string
	err   error
}

// Quote returns an error that reads "words: err", where words are the library's and err is the application's.
func Quote(words string, err error) error { return &quotedError{words: words, err: err} }

func (e *quotedError) Error() string { return e.words + ": " + e.err.Error() }
func (e *quotedError) Unwrap() error { return e.err }

// Redacted has the type of the application's error in place of its text.
func (e *quotedError) Redacted() string { return e.words + ": " + Describe(e.err) }

// redactable is an error whose text may hold words of the application's.
type redactable interface {
	error
	Redacted() string
}

// Redact returns the text of one of the library's errors, without the application's words.
func Redact(err error) string {
	text := err.Error()
	for _, part := range redactableParts(err) {
		if !strings.Contains(text, part.Error()) { // its text has changed since it was wrapped
			return part.Redacted()
		}
		text = strings.ReplaceAll(text, part.Error(), part.Redacted())
	}
	return text
}

func redactableParts(err error) (parts []redactable) {
	switch err := err.(type) { //nolint:errorlint // This is the unwrapping.
	case redactable:
		return []redactable{err}
	case interface{ Unwrap() error }:
		return redactableParts(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, wrapped := range err.Unwrap() {
			parts = append(parts, redactableParts(wrapped)...)
		}
	}
	return parts
}

// Describe says what kind of error the application's is, with none of its text.
func Describe(err error) string {
	const hint = " (WithStoredErrorText would store its text)"
	panicked, isPanic := errors.AsType[*panicError](err)
	switch {
	case errors.Is(err, model.ErrAckTimeout):
		return model.ErrAckTimeout.Error()
	case errors.Is(err, ErrGoexit):
		return "a call of runtime.Goexit"
	case isPanic:
		return "a panic with a value of type " + panicked.valueType + hint
	}
	// The type that fmt.Errorf gives says nothing.
	for strings.HasPrefix(fmt.Sprintf("%T", err), "*fmt.") && errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("an error of type %T%s", err, hint)
}

type panicError struct {
	error
	valueType string
}

func (e *panicError) Unwrap() error { return e.error }
