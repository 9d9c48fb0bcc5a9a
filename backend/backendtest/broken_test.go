package backendtest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
)

// A flaw is one way to break the contract. The zero flaw breaks nothing.
type flaw struct {
	before func(op *backend.Op)   // changes what is sent
	after  func(op *backend.Op)   // changes what comes back
	batch  func(ops []backend.Op) // reorders, before and again after

	ignoresContext, writesLate, resends, staysOpen  bool
	dropsPushes, pushesLate, hidesLoss, listensOnce bool
}

// A network lies between flawed backends and a memory store, and can stall or drop connections.
type network struct {
	flaw
	store *memory.Store

	mu        sync.Mutex
	resumed   chan struct{} // closed unless stalled
	backends  []*flawed
	abandoned []backend.Op // gets its reply on resuming, if writesLate
}

func (n *network) stall() (resume func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	resumed := make(chan struct{})
	n.resumed = resumed
	return func() {
		if n.abandoned != nil {
			n.abandoned[0].OK = true
		}
		close(resumed)
	}
}

func (n *network) disconnect() {
	for _, b := range n.backends {
		b.disconnects.Add(1)
		b.deaf.Store(true)
		b.Lost()
	}
}

func (n *network) open() (backend.Backend, error) {
	b := &flawed{network: n, inner: n.store.Open(), closed: make(chan struct{})}
	n.backends = append(n.backends, b)
	return b, nil
}

type flawed struct {
	*network
	inner       *memory.Backend
	listener    backend.Listener
	disconnects atomic.Int64
	deaf        atomic.Bool // from a disconnection to the next Do
	closed      chan struct{}
}

var errGone = errors.New("connection closed")

func (b *flawed) Do(ctx context.Context, ops []backend.Op) {
	b.deaf.Store(false)
	sent, disconnects := slices.Clone(ops), b.disconnects.Load()
	for i := range sent {
		if b.before != nil {
			b.before(&sent[i])
		}
	}
	if b.batch != nil {
		b.batch(sent)
	}
	b.inner.Do(ctx, sent)
	if b.batch != nil {
		b.batch(sent)
	}
	err := b.awaitReply(ctx)
	if err != nil && b.writesLate {
		b.mu.Lock()
		b.abandoned = ops
		b.mu.Unlock()
	}
	if b.disconnects.Load() != disconnects {
		if err = errGone; b.resends {
			b.inner.Do(ctx, sent)
			err = nil
		}
	}
	for i, op := range sent {
		if b.after != nil {
			b.after(&op)
		}
		if op.Key, op.Kind = ops[i].Key, ops[i].Kind; err != nil {
			op.Err = err
		}
		ops[i] = op
	}
}

func (b *flawed) awaitReply(ctx context.Context) error {
	b.mu.Lock()
	resumed := b.resumed
	b.mu.Unlock()
	if b.ignoresContext {
		ctx = context.Background()
	}
	select {
	case <-resumed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closed:
		return errGone
	}
}

func (b *flawed) Ping(ctx context.Context) error {
	return errors.Join(b.inner.Ping(ctx), b.awaitReply(ctx))
}

func (b *flawed) Close() error {
	if b.staysOpen {
		return nil
	}
	close(b.closed)
	return b.inner.Close()
}

func (b *flawed) Listen(l backend.Listener) {
	if b.listener == nil {
		b.listener = l
		b.inner.Listen(b)
	} else if !b.listensOnce {
		b.inner.Listen(l)
	}
}

func (b *flawed) Changed(key string) {
	switch {
	case b.pushesLate:
		time.AfterFunc(time.Millisecond, func() { b.listener.Changed(key) })
	case !b.dropsPushes && !b.deaf.Load():
		b.listener.Changed(key)
	}
}

func (b *flawed) Lost() {
	if b.listener != nil && !b.hidesLoss {
		b.listener.Lost()
	}
}

// runChecks runs the checks whose names start with prefix on a backend with a flaw.
func runChecks(t *testing.T, f flaw, prefix string) (err error) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		n := &network{flaw: f, store: memory.NewStore()}
		n.stall()()
		for _, c := range checks {
			if strings.HasPrefix(c.name, prefix) {
				_, failure := c.run(n.open, &Options{Stall: n.stall, Disconnect: n.disconnect})
				err = errors.Join(err, failure)
			}
		}
	})
	return err
}

func TestSoundBackendsPass(t *testing.T) {
	for name, f := range map[string]flaw{
		"exact": {},
		"whole seconds and no Remaining": {
			before: func(op *backend.Op) { op.TTL = op.TTL.Truncate(time.Second) + 3*time.Second },
			after:  func(op *backend.Op) { op.TTL = 0 },
		},
	} {
		if err := runChecks(t, f, ""); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBrokenBackendsFail(t *testing.T) {
	swap := func(from, to backend.Kind) flaw {
		return flaw{before: func(op *backend.Op) {
			if op.Kind == from {
				op.Kind = to
			}
		}}
	}
	ttl := func(change func(time.Duration) time.Duration) flaw {
		return flaw{before: func(op *backend.Op) { op.TTL = change(op.TTL) }}
	}
	for name, tc := range map[string]struct {
		flaw        flaw
		check, want string
	}{
		"Add overwrites":       {swap(backend.Add, backend.Set), "AddHasOneWinner", "16 concurrent Adds"},
		"Delete only reads":    {swap(backend.Delete, backend.Get), "Operations", "OK is true"},
		"Extend only reads":    {swap(backend.Extend, backend.Get), "Expiry", "still there"},
		"Watch only reads":     {swap(backend.Watch, backend.Get), "Operations", "Watched is false"},
		"batch runs backward":  {flaw{batch: slices.Reverse[[]backend.Op]}, "OrderInBatch", "OK is"},
		"keys lose case":       {flaw{before: func(op *backend.Op) { op.Key = strings.ToLower(op.Key) }}, "Keys", "OK is false"},
		"keys are cut short":   {flaw{before: func(op *backend.Op) { op.Key = op.Key[:min(len(op.Key), 200)] }}, "Keys", "OK is false"},
		"empty is absent":      {flaw{after: func(op *backend.Op) { op.OK = op.OK && (op.Kind != backend.Get || len(op.Value) > 0) }}, "Values", "OK is false"},
		"values are cut":       {flaw{before: func(op *backend.Op) { op.Value = op.Value[:min(len(op.Value), 1<<20)] }}, "HugeValue", "1048576 bytes"},
		"absent is watched":    {flaw{after: func(op *backend.Op) { op.Watched = op.Kind == backend.Watch }}, "Operations", "Watched is true"},
		"Remaining is in ms":   {flaw{after: func(op *backend.Op) { op.TTL /= time.Millisecond }}, "Remaining", "want about"},
		"TTL is rounded down":  {ttl(func(d time.Duration) time.Duration { return max(d.Truncate(time.Second), time.Second) }), "Expiry", "early"},
		"nothing expires":      {ttl(func(time.Duration) time.Duration { return long }), "Expiry", "still there"},
		"long TTL wraps":       {ttl(func(d time.Duration) time.Duration { return d % (30 * 24 * time.Hour) }), "LongTTL", "failed"},
		"deadline is ignored":  {flaw{ignoresContext: true}, "Deadline", "had not returned"},
		"cancel is ignored":    {flaw{ignoresContext: true}, "Cancel", "had not returned"},
		"ops are written late": {flaw{writesLate: true}, "Deadline", "after it had returned"},
		"writes are resent":    {flaw{resends: true}, "WritesAreNotResent", "sent again"},
		"Close does nothing":   {flaw{staysOpen: true}, "Close", "after Close has no error"},
		"nobody need listen":   {flaw{after: func(op *backend.Op) { op.Watched = op.Kind == backend.Watch && op.OK }}, "PushNeedsAListener", "Listen was never called"},
		"one Listen counts":    {flaw{listensOnce: true}, "PushToEveryListener", "not announced"},
		"pushes are dropped":   {flaw{dropsPushes: true}, "PushUnasked", "idle watcher"},
		"pushes trail Ping":    {flaw{pushesLate: true}, "PushBeforePing", "not announced"},
		"loss is hidden":       {flaw{hidesLoss: true}, "PushOnDisconnect", "not announced"},
	} {
		if err := runChecks(t, tc.flaw, tc.check); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: check %s gave %v, want %q", name, tc.check, err, tc.want)
		}
	}
}

func TestCheckNamesWhatFailed(t *testing.T) {
	down := errors.New("no such store")
	err := Check(func() (backend.Backend, error) { return nil, down }, nil)
	if !errors.Is(err, down) || !strings.Contains(err.Error(), "Operations: opening the backend") {
		t.Errorf("got %v", err)
	}
}
