package compat

import (
	"context"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
)

// This file adds the entries whose envelopes hold more than build ef88627 can read. It is compiled against that build
// too. It may grow, but not change.

type optionalKey struct{}

func addGuarded(s *service) {
	optional := entry(s, cache.Spec[int, bool]{Name: "absent-key"}, 1, func(ctx context.Context) (bool, error) {
		return ctx.Value(optionalKey{}) != nil, nil
	})
	// An instance takes such an entry only once a load of its own has looked for the key.
	must(optional.Get(s.ctx, 0))
	if err := optional.Invalidate(s.ctx, 0); err != nil {
		panic(err)
	}

	scores := must(cache.Define(s.cache, cache.Spec[int, int]{Name: "set", TTL: time.Hour}))
	s.reads["set"] = func() (string, error) {
		score, found, err := scores.Peek(s.ctx, 1)
		if !found && err == nil {
			s.loaded = append(s.loaded, "set")
			score = 7
			err = scores.Set(s.ctx, 1, score)
		}
		return fmt.Sprint(score), err
	}
}
