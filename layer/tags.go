package layer

import (
	"context"
	"slices"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// captureTags gets values for the tags that the load named late, which means that the claim did not
// capture them. It notes by which proofs they may have been invalidated during the load.
//
// Such a tag is read after the source was, so by itself its value proves nothing. But a tag's
// invalidation deletes gen:tags first, and the claim captured that. If gen:tags is unchanged after the
// tags were read, any invalidation during the load has yet to delete its tag, and will end the value
// that is captured here.
func (c *commit) captureTags(ctx context.Context, worthIt bool) {
	s := c.s
	var late []*view
	for _, found := range c.collected {
		if !found.Tagged {
			continue
		}
		if v := s.view(found.State.Key()); v.startValue == 0 {
			late = append(late, v)
			c.byTick.lateTag = c.byTick.lateTag || !v.heldAtStart
		}
	}
	if len(late) == 0 {
		return
	}
	allTags := s.view(s.t.tagsKey)
	c.byTick.lateTag = c.byTick.lateTag && (!allTags.heldAtStart || allTags.state.ChangedSince(c.began))
	if worthIt {
		s.captureNow(ctx, late, 1+len(s.wide))
		s.watch(allTags)
		reached := s.send(ctx, remote.StepGenerations)
		c.byValue.lateTag = !reached || generation.Compare(allTags.startValue, allTags.value) == generation.Invalid
	}
}

// dependencies returns what the result for r rests on: its own generations, those inherited, and the tags.
func (c *commit) dependencies(r *Record) []generation.Dependency {
	deps := c.s.ownDependencies(r, r.captured)
	for _, key := range r.subject.Known {
		v := c.s.view(key)
		deps = append(deps, generation.Dependency{State: v.state, Value: v.startValue})
	}
	own := len(deps)
	add := func(d generation.Dependency) {
		if !slices.Contains(deps[:own], d) {
			deps = append(deps, d)
		}
	}
	for _, found := range c.collected {
		if found.Inherited {
			add(found.Dependency)
		}
		if !found.Tagged {
			continue
		}
		v := c.s.view(found.State.Key())
		tag := generation.Dependency{State: v.state, Value: v.startValue}
		if tag.Value == 0 {
			tag.Value = v.value
		}
		if !found.Inherited || tag != found.Dependency {
			add(tag)
		}
	}
	return deps
}
