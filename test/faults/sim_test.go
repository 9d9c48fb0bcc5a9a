package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
)

// A wire is a backend behind a simulated link, which counts its calls and can misbehave.
type wire struct {
	backend.Pusher
	calls, pings atomic.Int64

	mu        sync.Mutex
	listeners []backend.Listener
	state     wireState
}

type wireState struct {
	silent bool          // calls hang, and pushes are dropped
	deaf   bool          // pushes are dropped
	trip   time.Duration // of a round trip

	// do and ping, if not nil, stand in for the calls. pass makes the real one.
	do   func(ctx context.Context, ops []backend.Op, pass func())
	ping func(ctx context.Context, pass func() error) error
}

// set changes how the wire behaves. If it stops dropping pushes, it announces their loss.
func (w *wire) set(s wireState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if (w.state.silent || w.state.deaf) && !s.silent && !s.deaf {
		w.Lost()
	}
	w.state = s
}

func (w *wire) silence() { w.set(wireState{silent: true}) }
func (w *wire) heal()    { w.set(wireState{}) }

func (w *wire) get() wireState {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

// travel takes a request to the server, or its reply back.
func (w *wire) travel(ctx context.Context) error {
	if trip := w.get().trip; trip > 0 {
		select {
		case <-time.After(trip / 2):
		case <-ctx.Done():
		}
	}
	if w.get().silent {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (w *wire) Do(ctx context.Context, ops []backend.Op) {
	w.calls.Add(1)
	pass := func() {
		err := w.travel(ctx)
		if err == nil {
			w.Pusher.Do(ctx, ops)
			err = w.travel(ctx)
		}
		if err != nil {
			failAll(ops, err)
		}
	}
	if do := w.get().do; do != nil {
		do(ctx, ops, pass)
	} else {
		pass()
	}
}

func (w *wire) Ping(ctx context.Context) error {
	w.pings.Add(1)
	pass := func() error {
		if err := w.travel(ctx); err != nil {
			return err
		}
		if err := w.Pusher.Ping(ctx); err != nil {
			return err
		}
		return w.travel(ctx)
	}
	if ping := w.get().ping; ping != nil {
		return ping(ctx, pass)
	}
	return pass()
}

func (w *wire) Listen(l backend.Listener) {
	w.mu.Lock()
	w.listeners = append(w.listeners, l)
	w.mu.Unlock()
	w.Pusher.Listen(wireListener{w, l})
}

// Lost tells every listener that pushes may have been missed.
func (w *wire) Lost() {
	for _, l := range w.listeners {
		l.Lost()
	}
}

// A wireListener hears what its wire lets through.
type wireListener struct {
	wire *wire
	backend.Listener
}

func (l wireListener) Changed(key string) {
	if state := l.wire.get(); !state.silent && !state.deaf {
		l.Listener.Changed(key)
	}
}

func failAll(ops []backend.Op, err error) {
	for i := range ops {
		ops[i].OK, ops[i].Err = false, err
	}
}

var errRefused = fmt.Errorf("not now: %w", backend.ErrRefused)

func has(ops []backend.Op, kind backend.Kind) bool {
	return slices.ContainsFunc(ops, func(op backend.Op) bool { return op.Kind == kind })
}

// invalidates reports whether ops are an invalidation, and not the end of a load.
func invalidates(ops []backend.Op) bool {
	return ops[0].Kind == backend.Delete && strings.HasPrefix(ops[0].Key, "shop:gen:")
}

// onDeletes returns a state in which f stands in for invalidations, and all else works.
func onDeletes(f func(ops []backend.Op, pass func())) wireState {
	return wireState{do: func(_ context.Context, ops []backend.Op, pass func()) {
		if invalidates(ops) {
			f(ops, pass)
		} else {
			pass()
		}
	}}
}

var refusingDeletes = onDeletes(func(ops []backend.Op, _ func()) { failAll(ops, errRefused) })

func hang(ctx context.Context, _ func() error) error {
	<-ctx.Done()
	return ctx.Err()
}

// A sim is two instances on one store, in a bubble. x is behind a wire, and y is not.
type sim struct {
	src   *source
	store *memory.Store
	wire  *wire
	x, y  *instance
}

// simulate runs f once both instances have had a heartbeat answered. cfg is for x.
func simulate(t *testing.T, cfg cache.Config, f func(t *testing.T, s *sim)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &sim{src: newSource(), store: memory.NewStore()}
		s.wire = &wire{Pusher: s.store.Open()}
		cfg.Backend = s.wire
		s.x, s.y = start(t, s.src, cfg), start(t, s.src, cache.Config{Backend: s.store.Open()})
		synctest.Wait()
		f(t, s)
	})
}

// outage silences the wire, and waits until x knows.
func (s *sim) outage() {
	s.x.t.Helper()
	s.wire.silence()
	eventually(s.x.t, "the breaker to open", func() bool { return s.x.Stats().BreakerOpen })
}

// elapse moves the bubble's clock on, and lets all that is due finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
