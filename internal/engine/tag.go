package engine

import (
	"crypto/rand"
	"errors"
	"strings"
)

var errEmptyTag = errors.New("a tag is empty")

// failingPrefix is random, so that no tag made from users' input starts with it.
var failingPrefix = "lamina-error-" + rand.Text() + ": "

// FailingTag returns a mark that fails any read that is tagged with it, with the text of err.
// It is for a function that returns tags, and cannot return an error.
func FailingTag(err error) string { return failingPrefix + err.Error() }

// checkTag returns an error if tag is empty, or a mark from FailingTag.
func checkTag(tag string) error {
	if text, failing := strings.CutPrefix(tag, failingPrefix); failing {
		return errors.New(text)
	}
	if tag == "" {
		return errEmptyTag
	}
	return nil
}
