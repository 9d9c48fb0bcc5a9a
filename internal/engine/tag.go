package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/layer/generation"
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

// knownGenerations returns the keys of the generations that the entry of id is known to rest on
// before its load: those of its Spec.Tags and of the request's aliases.
func (c *call[K, V]) knownGenerations(id K) (keys []string, err error) {
	t, ctx := c.t, c.ctx
	keys = t.variedScopes(c.variant.values)
	for _, alias := range c.req.Aliases {
		subject, err := c.subject(alias)
		if err != nil {
			return nil, err
		}
		keys = append(keys, subject.Generation)
	}
	if t.def.Tags != nil {
		err = t.guard("the function", func() error {
			tags := t.def.Tags(ctx, id)
			if len(tags) == 0 {
				keys = append(keys, t.core.AnyChangeKeys()...)
			}
			for _, tag := range tags {
				if err := checkTag(tag); err != nil {
					return err
				}
				keys = append(keys, t.core.service.Tag(tag))
			}
			return nil
		})
	}
	if err != nil {
		return nil, t.wrap(fmt.Errorf("field Tags: %w", err))
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// knownTagWasPushed reports whether the local entry of w is in doubt over one of its Spec.Tags. That
// nearly always means an invalidation, and the lookup reads those tags anyway, so a check would waste a round trip.
func (c *call[K, V]) knownTagWasPushed(w *want[K, V]) bool {
	deps := w.old.Basis.Dependencies
	pushed := func(d generation.Dependency) bool { return d.State.Value() == 0 }
	if c.t.def.Tags == nil || !slices.ContainsFunc(deps, pushed) {
		return false
	}
	known, _ := c.knownGenerations(w.id) // join reports an error
	return slices.ContainsFunc(deps, func(d generation.Dependency) bool { return pushed(d) && slices.Contains(known, d.State.Key()) })
}
