package redisconn

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/backend"
)

// maxPrefixes bounds the prefixes that one connection tracks. A cache needs one.
const maxPrefixes = 64

// tracking is what a connection has asked its server to announce.
//
// A connection tracks either prefixes or the keys that it reads, whichever it is first asked for.
// A prefix costs the server no memory, but every write under it is pushed. A key that is read takes
// a slot in the server's tracking table until it is next written, even if it does not exist.
type tracking struct {
	covered atomic.Pointer[string] // the latest prefix for which Track returned true
	reads   atomic.Bool

	mu       sync.Mutex
	requests map[string]*trackingRequest // by prefix; "" is for the keys that are read
}

type trackingRequest struct {
	done    chan struct{}
	granted bool
	err     error // why there is no verdict
}

// Track reports whether the server will announce the next change to a key under prefix, if the key
// is read after the call. With an empty prefix, or on a server without prefixes, it asks for the
// keys that are read to be tracked. Only the first call for a prefix makes a round trip.
func (c *Conn) Track(ctx context.Context, prefix string) (bool, error) {
	if covered := c.tracking.covered.Load(); covered != nil && *covered == prefix {
		return true, nil
	}
	if !c.CanPush {
		return false, nil
	}
	var (
		granted bool
		err     error
	)
	if prefix != "" && !c.config.byKey {
		granted, err = c.requestTracking(ctx, prefix)
	}
	if !granted && err == nil {
		granted, err = c.requestTracking(ctx, "")
	}
	if granted {
		c.tracking.covered.Store(new(prefix))
	}
	return granted, err
}

// TracksReads reports whether a read takes a slot in the tracking table, unless CLIENT CACHING NO precedes it.
func (c *Conn) TracksReads() bool { return c.tracking.reads.Load() }

func (c *Conn) requestTracking(ctx context.Context, prefix string) (bool, error) {
	t := &c.tracking
	t.mu.Lock()
	r := t.requests[prefix]
	if r == nil && len(t.requests) < maxPrefixes {
		r = &trackingRequest{done: make(chan struct{})}
		t.requests[prefix] = r
		// The request outlives its caller, because its outcome decides how later reads are sent.
		if !c.background(func() { c.sendTracking(prefix, r) }) {
			delete(t.requests, prefix)
			r = nil
		}
	}
	t.mu.Unlock()
	if r == nil {
		return false, nil
	}
	select {
	case <-r.done:
		return r.granted, r.err
	case <-ctx.Done():
		return false, c.Explain(ctx.Err())
	}
}

func (c *Conn) sendTracking(prefix string, r *trackingRequest) {
	defer close(r.done)
	words := []string{"CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix}
	if prefix == "" {
		words = append(words[:3], "OPTOUT")
	}
	r.granted, r.err = c.verdict(c.Ask(context.Background(), words...).Error())
	if r.granted && prefix == "" {
		c.tracking.reads.Store(true)
	}
	if r.err != nil {
		c.tracking.mu.Lock()
		defer c.tracking.mu.Unlock()
		delete(c.tracking.requests, prefix)
	}
}

// verdict reads the outcome of a command that the server may not offer. It returns an error if the
// server did not answer, or may answer otherwise in a moment.
func (c *Conn) verdict(err error) (offered bool, _ error) {
	if err == nil {
		return true, nil
	}
	err = c.Explain(err)
	switch Code(err) {
	case "", "BUSY", "LOADING", "NOAUTH", "OOM":
		return false, err
	}
	return false, nil
}

// announce passes a push of client tracking to l. One that names no key stands for a flush.
func announce(l backend.Listener, p *push) {
	if p.words[0] != "invalidate" {
		return
	}
	if len(p.words) == 1 {
		l.Lost()
	}
	for _, key := range p.words[1:] {
		l.Changed(key)
	}
}
