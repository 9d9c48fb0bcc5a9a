package backendtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
)

const (
	patience = 30 * time.Second       // for what must happen, however loaded the machine
	promptly = 4 * time.Second        // for what must happen at once
	moment   = 100 * time.Millisecond // for a call to get under way; too short only weakens a check
	poll     = 20 * time.Millisecond
	long     = time.Hour // a TTL that outlasts any check
)

// A trial is one run of one check. Like a test, it ends its goroutine when it fails or is skipped.
type trial struct {
	Options
	openBackend func() (backend.Backend, error)
	prefix      string
	deletes     []backend.Op // of its keys
	clients     []*client
	skipped     string
	err         error
}

func (c check) run(open func() (backend.Backend, error), opts *Options) (skipped string, _ error) {
	t := &trial{openBackend: open, prefix: "backendtest:" + rand.Text() + ":"}
	if opts != nil {
		t.Options = *opts
	}
	var done sync.WaitGroup
	done.Go(func() { c.body(t) })
	done.Wait()
	t.cleanUp()
	return t.skipped, t.err
}

func (t *trial) cleanUp() {
	for i, c := range t.clients {
		if c.closed {
			continue
		}
		if i == 0 {
			c.try(t.deletes...) // what is left expires
		}
		if err := c.Close(); err != nil && t.err == nil {
			t.err = fmt.Errorf("closing the backend: %w", err)
		}
	}
}

func (t *trial) fatalf(format string, args ...any) {
	t.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}

// need skips the check unless it has what it needs.
func (t *trial) need(has bool, what string) {
	if !has {
		t.skipped = "needs " + what
		runtime.Goexit()
	}
}

// key returns a key that no other trial uses.
func (t *trial) key(name string) string {
	t.deletes = append(t.deletes, del(t.prefix+name))
	return t.prefix + name
}

// eventually polls until done reports true.
func (t *trial) eventually(what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(poll) {
		if time.Since(start) > patience {
			t.fatalf("waited %v for %s", patience, what)
		}
	}
}

// A client is a backend under trial.
type client struct {
	backend.Backend
	t      *trial
	heard  *listener // nil unless it pushes
	closed bool
}

// open returns a backend that has made no call yet.
func (t *trial) open() *client { return t.adopt(t.openBackend()) }

func (t *trial) adopt(b backend.Backend, err error) *client {
	if err != nil {
		t.fatalf("opening the backend: %w", err)
	}
	c := &client{Backend: b, t: t}
	if pusher, ok := b.(backend.Pusher); ok {
		l := new(listener)
		pusher.Listen(l)
		if !t.CannotPush {
			c.heard = l
		}
	}
	t.clients = append(t.clients, c)
	return c
}

func (c *client) try(ops ...backend.Op) []backend.Op {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.Do(ctx, ops)
	return ops
}

func (c *client) ping() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return c.Ping(ctx)
}

// do runs a batch that must not fail.
func (c *client) do(ops ...backend.Op) []backend.Op {
	for _, op := range c.try(ops...) {
		if op.Err != nil {
			c.t.fatalf("%s failed: %w", describe(op), op.Err)
		}
	}
	return ops
}

// A step is an operation and the result that it must have.
type step struct {
	op    backend.Op
	ok    bool
	value string
}

func yes(op backend.Op) step                 { return step{op: op, ok: true} }
func no(op backend.Op) step                  { return step{op: op} }
func gives(op backend.Op, value string) step { return step{op: op, ok: true, value: value} }

// batch runs the steps in one call.
func (c *client) batch(steps ...step) {
	ops := make([]backend.Op, len(steps))
	for i, s := range steps {
		ops[i] = s.op
	}
	for i, got := range c.do(ops...) {
		want := steps[i]
		watched := want.op.Kind == backend.Watch && want.ok && c.heard != nil
		switch {
		case got.Key != want.op.Key || got.Kind != want.op.Kind:
			c.t.fatalf("%s became %s", describe(want.op), describe(got))
		case got.OK != want.ok:
			c.t.fatalf("%s: OK is %v, want %v", describe(got), got.OK, want.ok)
		case contract.IsRead(&got) && string(got.Value) != want.value:
			c.t.fatalf("%s: got %.40q (%d bytes), want %.40q (%d bytes)",
				describe(got), got.Value, len(got.Value), want.value, len(want.value))
		case got.Watched != watched:
			c.t.fatalf("%s: Watched is %v, want %v", describe(got), got.Watched, watched)
		}
	}
}

// each runs the steps in a call each.
func (c *client) each(steps ...step) {
	for _, s := range steps {
		c.batch(s)
	}
}

func get(key string) backend.Op       { return backend.Op{Kind: backend.Get, Key: key} }
func watch(key string) backend.Op     { return backend.Op{Kind: backend.Watch, Key: key} }
func del(key string) backend.Op       { return backend.Op{Kind: backend.Delete, Key: key} }
func remaining(key string) backend.Op { return backend.Op{Kind: backend.Remaining, Key: key} }

func set(key, value string, ttl time.Duration) backend.Op {
	return backend.Op{Kind: backend.Set, Key: key, Value: []byte(value), TTL: ttl}
}

func add(key, value string, ttl time.Duration) backend.Op {
	return backend.Op{Kind: backend.Add, Key: key, Value: []byte(value), TTL: ttl}
}

func extend(key string, ttl time.Duration) backend.Op {
	return backend.Op{Kind: backend.Extend, Key: key, TTL: ttl}
}

var kindNames = map[backend.Kind]string{
	backend.Get: "Get", backend.Watch: "Watch", backend.Set: "Set", backend.Add: "Add",
	backend.Extend: "Extend", backend.Remaining: "Remaining", backend.Delete: "Delete",
}

func describe(op backend.Op) string { return fmt.Sprintf("%s %q", kindNames[op.Kind], op.Key) }
