package backendtest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
)

var faultChecks = []check{
	{"Close", checkClose},
	{"CloseInFlight", checkCloseInFlight},
	{"EndedContext", checkEndedContext},
	{"Deadline", func(t *trial) { checkStalled(t, deadline) }},
	{"Cancel", func(t *trial) { checkStalled(t, cancelSoon) }},
	{"PingReconnects", checkPingReconnects},
	{"WritesAreNotResent", checkWritesAreNotResent},
	{"Auth", checkAuth},
}

func checkClose(t *trial) {
	other, c, k := t.open(), t.open(), t.key("k")
	c.each(yes(set(k, "v", long)))
	c.closed = true
	if err := c.Close(); err != nil {
		t.fatalf("closing the backend: %w", err)
	}
	t.unreached("after Close",
		c.try(get(k), watch(k), set(k, "late", long), add(k, "late", long), extend(k, long), remaining(k), del(k)))
	if c.ping() == nil {
		t.fatalf("Ping returned nil after Close")
	}
	other.each(gives(get(k), "v"))
}

func checkCloseInFlight(t *trial) {
	t.need(t.Stall != nil, "Options.Stall")
	c, k := t.open(), t.key("k")
	c.each(no(get(k)))
	defer t.Stall()()
	ops := []backend.Op{get(k)}
	var calls sync.WaitGroup
	calls.Go(func() { c.try(ops...) })
	time.Sleep(moment)
	c.closed = true
	calls.Go(func() { _ = c.Close() })
	t.returns("Close, or a call in flight,", &calls)
	t.unreached("in flight during Close", ops)
}

// A backend may still run a batch whose context has ended, but may not pass it off as run.
func checkEndedContext(t *trial) {
	c, k := t.open(), t.key("k")
	c.each(yes(set(k, "v", long)))
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	ops := []backend.Op{get(k), del(k)}
	c.Do(ctx, ops)
	for _, op := range ops {
		if op.Err == nil && !op.OK {
			t.fatalf("%s under an ended context has neither a result nor an error", describe(op))
		}
	}
	c.each(yes(set(k, "v", long)))
}

func deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), moment)
}

func cancelSoon() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(moment, cancel)
	return ctx, cancel
}

// checkStalled makes many calls to a stalled server, over a connection and while dialing one.
func checkStalled(t *trial, ending func() (context.Context, context.CancelFunc)) {
	t.need(t.Stall != nil, "Options.Stall")
	warm := t.open()
	k := t.key("k")
	other := t.key("other")
	warm.each(yes(set(k, "v", long)))
	cold := t.open()
	resume := sync.OnceFunc(t.Stall())
	defer resume()

	ctx, cancel := ending()
	defer cancel()
	clients := []*client{warm, cold}
	batches := make([][]backend.Op, 200)
	pings := make([]error, len(clients))
	var calls sync.WaitGroup
	for i := range batches {
		batches[i] = []backend.Op{get(k), set(k, "v", long)}
		calls.Go(func() { clients[i%2].Do(ctx, batches[i]) })
	}
	for i, c := range clients {
		calls.Go(func() { pings[i] = c.Ping(ctx) })
	}
	t.returns("Do or Ping, whose context had ended,", &calls)
	if pings[0] == nil || pings[1] == nil {
		t.fatalf("Ping returned nil though the server did not answer")
	}
	for _, ops := range batches {
		t.unreached("on a stalled server", ops)
		clear(ops)
	}

	// The late replies must reach neither the abandoned batches nor later ones.
	resume()
	for _, c := range clients {
		c.recover()
		c.each(yes(set(other, "other", long)), gives(get(other), "other"))
	}
	time.Sleep(moment)
	for _, ops := range batches {
		for _, op := range ops {
			if op.OK || op.Err != nil || op.Value != nil {
				t.fatalf("Do wrote to its ops after it had returned")
			}
		}
	}
}

func checkPingReconnects(t *trial) {
	t.need(t.Disconnect != nil, "Options.Disconnect")
	c, k := t.open(), t.key("k")
	c.each(yes(set(k, "v", long)))
	t.Disconnect()
	time.Sleep(moment)
	c.recover()
	c.each(gives(get(k), "v"))
}

// An Add whose reply is lost would, if sent again, find its own value and report no write.
func checkWritesAreNotResent(t *trial) {
	t.need(t.Stall != nil && t.Disconnect != nil, "Options.Stall and Options.Disconnect")
	c, k := t.open(), t.key("k")
	c.each(no(get(k)))
	resume := t.Stall()
	ops := []backend.Op{add(k, "v", long)}
	var call sync.WaitGroup
	call.Go(func() { c.try(ops...) })
	time.Sleep(moment)
	t.Disconnect()
	resume()
	call.Wait()
	if ops[0].Err == nil && !ops[0].OK {
		t.fatalf("an Add whose reply was lost was sent again")
	}
	c.recover()
}

func checkAuth(t *trial) {
	t.need(t.OpenUnauthorized != nil, "Options.OpenUnauthorized")
	c := t.adopt(t.OpenUnauthorized())
	k := t.key("k")
	if err := c.ping(); !errors.Is(err, backend.ErrAuth) {
		t.fatalf("Ping: want ErrAuth, got: %v", err)
	}
	for _, op := range c.try(get(k), set(k, "v", long), del(k)) {
		if !errors.Is(op.Err, backend.ErrAuth) {
			t.fatalf("%s: want ErrAuth, got: %v", describe(op), op.Err)
		}
	}
}

// recover waits until Ping has restored the connections.
func (c *client) recover() {
	c.t.eventually("Ping to succeed again", func() bool { return c.ping() == nil })
}

// returns fails unless the calls return promptly.
func (t *trial) returns(what string, calls *sync.WaitGroup) {
	done := make(chan struct{})
	go func() {
		calls.Wait()
		close(done)
	}()
	// Counted in short sleeps, so that a pause of this process is not held against the backend.
	for range promptly / poll {
		select {
		case <-done:
			return
		case <-time.After(poll):
		}
	}
	t.fatalf("%s had not returned after %v", what, promptly)
}

// unreached fails unless each error says that the store was not reached.
func (t *trial) unreached(when string, ops []backend.Op) {
	for _, op := range ops {
		if op.Err == nil {
			t.fatalf("%s %s has no error", describe(op), when)
		}
		for _, answer := range []error{backend.ErrRefused, backend.ErrWrongType, backend.ErrAuth} {
			if errors.Is(op.Err, answer) {
				t.fatalf("%s %s claims an answer from the server: %w", describe(op), when, op.Err)
			}
		}
	}
}
