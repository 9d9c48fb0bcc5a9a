package model

import (
	"errors"
	"fmt"
	"strings"
)

// maxPath limits the path in a message. A longer one keeps its start.
const maxPath = 120

func clip(path string) string {
	if len(path) > maxPath {
		return fmt.Sprintf("%.*s…", maxPath, path)
	}
	return path
}

// fieldError is an error about one field of a value.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return fmt.Sprintf("field %s: %v", e.path, e.err) }
func (e *fieldError) Unwrap() error { return e.err }

// FieldPath returns the names of the fields that lead to the fault, joined by dots.
func (e *fieldError) FieldPath() string { return e.path }

// InField puts a field's name before the path that err reports.
func InField(name string, err error) error {
	inner, ok := errors.AsType[*fieldError](err)
	if !ok || error(inner) != err { //nolint:errorlint // a wrapped one is about another value, inside a marshaler
		return &fieldError{name, err}
	}
	inner.path = clip(name + "." + inner.path)
	return inner
}

// foreignError is an error from code that lamina does not own, whose text may quote a value.
type foreignError struct{ error }

func (e foreignError) Unwrap() error { return e.error }

// Foreign marks err, unless it is nil, as one that a marshaler or a codec returned.
func Foreign(err error) error {
	if err == nil {
		return nil
	}
	return foreignError{err}
}

// An Error is a failure to encode or decode a value.
type Error struct{ Err error }

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Redacted returns the message without the words of a marshaler or a codec, so that it quotes no value.
func (e *Error) Redacted() string {
	text := e.Error()
	if foreign, ok := errors.AsType[foreignError](e.Err); ok {
		return strings.TrimSuffix(text, foreign.Error()) + "it failed; cachetest.RoundTrip shows how"
	}
	return text
}
