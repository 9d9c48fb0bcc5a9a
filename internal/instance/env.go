package instance

import (
	"context"

	"github.com/lamina/lamina/internal/ambient"
)

// An Env is the run and the transaction that a context belongs to. A nil *Env has neither.
type Env struct {
	run      *Run
	bypass   bool
	deferral *deferral
}

// EnvOf returns the Env of ctx.
func EnvOf(ctx context.Context) *Env {
	e, _ := ambient.From(ctx).Env().(*Env)
	return e
}

// Running returns the run, or nil. A goroutine that outlives its run has none.
func (e *Env) Running() *Run {
	if e == nil || e.run == nil || e.run.ended.Load() {
		return nil
	}
	return e.run
}

// Bypassed reports whether reads go around the cache: under Bypass, or in a transaction that has not committed.
func (e *Env) Bypassed() bool { return e != nil && (e.bypass || e.deferral.open()) }

// clone returns a copy of e to change.
func (e *Env) clone() *Env {
	if e == nil {
		return new(Env)
	}
	return new(*e)
}

// Bypass is cache.Bypass.
func Bypass(ctx context.Context) context.Context {
	e := EnvOf(ctx).clone()
	e.bypass = true
	return ambient.WithEnv(ctx, e, false)
}
