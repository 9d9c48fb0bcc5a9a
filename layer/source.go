package layer

import (
	"context"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// CaptureTags gets values for the generations of tags, for a load that is about to read what they stand for.
// The load inherits the basis as it would an entry's, so only a change to one of these tags can spoil it.
// The basis is good while the session is open.
//
// It takes one round trip, or none if the mirror knows them all. If ask is false it takes none, and the
// basis is proved by ticks, as it is when the backend fails.
func (s *Session) CaptureTags(ctx context.Context, keys []string, ask bool) generation.Basis {
	b := generation.Basis{Proof: generation.ByTick, Began: s.t.Mirror.Tick(), SeenUntil: generation.Forever}
	views := make([]*view, len(keys))
	for i, key := range keys {
		views[i] = s.view(key)
	}
	if ask && !s.budget.Ended() && s.captureAll(ctx, views) {
		b.Proof = generation.ByValue
		b.SeenUntil = s.seenUntil
	}
	b.Lasts = s.t.Mirror.Now() + s.plan.LoadTime + s.plan.Life
	b.Dependencies = make([]generation.Dependency, len(views))
	for i, v := range views {
		b.Dependencies[i].State = v.state
		if b.Proof == generation.ByValue {
			b.Dependencies[i].Value = v.value
		}
		if !v.state.LastsUntil(v.value, b.Lasts) {
			b.Lasts = 0
		}
	}
	return b
}

// captureAll reports whether it got a value for each of the tags.
func (s *Session) captureAll(ctx context.Context, tags []*view) bool {
	for _, v := range tags {
		s.captureLatest(v)
	}
	const firstTag = 3 // in a basis
	return s.send(ctx, remote.StepGenerations) && s.captureNow(ctx, tags, firstTag)
}
