package instance

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer/local"
)

// These are the steps of a local hit that do not depend on its types. Generic code inlines few calls.

// BeginHit reads the clock, and fills values with those of the dimensions. The clock comes before
// the entry is fetched, because reading it waits for every earlier fetch.
func (e *Entity) BeginHit(
	ctx context.Context, state *ambient.State, values, own []string,
) (now time.Duration, variant uint64, err error) {
	now = e.Core.Mirror.Now()
	variant, err = e.Keys.Resolve(ctx, state, values, own)
	return now, variant, err
}

// AllowsHit reports whether the modes and the sampling let a valid entry be served at once.
func (e *Entity) AllowsHit(entry *local.Entry, now time.Duration) bool {
	return !e.Core.Bars(&entry.Basis, false) && !e.pickHit(uint64(now)^entry.Hash())
}

// ReadIn tells the run that ctx belongs to that it reads the entity, and returns that run, or nil.
// mayHit is false if the local tier's word is not enough under ctx.
func (e *Entity) ReadIn(ctx context.Context, state *ambient.State) (parent *Run, mayHit bool) {
	env, _ := state.Env().(*Env)
	e.Keys.Report(ctx, state)
	parent = env.Running()
	return parent, !env.Bypassed() && !parent.UnderAlwaysCheck()
}
