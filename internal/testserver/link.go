package testserver

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"sync"
	"time"
)

// A Relay is a TCP link that can misbehave. Its methods are safe for concurrent use.
type Relay struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and those of each pair
	changed *sync.Cond
	pairs   map[*pair]struct{}
	held    [2]bool // by direction
	delay   time.Duration
	rate    int          // in bytes a second, or 0 for no limit
	freeAt  [2]time.Time // by direction: when the bytes so far have passed, at that rate
	silent  bool
	closed  bool
}

const (
	toServer = iota
	toClient
)

// A pair is a client's connection and its continuation to the server.
type pair struct {
	client, server net.Conn
	damaged        bool // bytes were dropped
	dead           chan struct{}
}

// A chunk is bytes under way. Nil data is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

// Link starts a relay to the TCP address addr.
func Link(t TB, addr string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &Relay{listener: listener, target: addr, pairs: map[*pair]struct{}{}}
	r.changed = sync.NewCond(&r.mu)
	r.running.Go(r.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		r.update(func() { r.closed = true })
		r.Kill()
		r.running.Wait()
	})
	return r
}

// Detour starts a relay to each of the servers, and returns a dialer that reaches them only through those.
func Detour(t TB, servers ...*RedisServer) (dial func(ctx context.Context, addr string) (net.Conn, error), _ []*Relay) {
	t.Helper()
	var links []*Relay
	detours := map[string]string{}
	for _, s := range servers {
		link := Link(t, s.Addr())
		links = append(links, link)
		detours[s.Addr()] = link.Addr()
	}
	return func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", cmp.Or(detours[addr], addr))
	}, links
}

// Addr returns the host:port for clients to use.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// URL returns Addr as a redis:// URL.
func (r *Relay) URL() string { return "redis://" + r.Addr() }

// Silence drops everything in both directions, closes included, and resets nothing.
// New connections are accepted and hear nothing.
func (r *Relay) Silence() { r.update(func() { r.silent = true }) }

// Heal ends Silence. Connections that lost bytes cannot go on, and are closed.
func (r *Relay) Heal() {
	r.update(func() {
		r.silent = false
		for p := range r.pairs {
			if p.damaged {
				r.drop(p)
			}
		}
	})
}

// Hold keeps back what the server sends, replies and pushes alike, until Release.
func (r *Relay) Hold() { r.update(func() { r.held[toClient] = true }) }

// HoldRequests keeps back what clients send, until Release.
func (r *Relay) HoldRequests() { r.update(func() { r.held[toServer] = true }) }

// Release delivers what was held, in order, and holds no more.
func (r *Relay) Release() { r.update(func() { r.held = [2]bool{} }) }

// Delay makes later bytes take d in each direction, so a round trip takes twice d.
func (r *Relay) Delay(d time.Duration) { r.update(func() { r.delay = d }) }

// Throttle limits each direction to bytesPerSecond, which the connections share evenly.
func (r *Relay) Throttle(bytesPerSecond int) { r.update(func() { r.rate = bytesPerSecond }) }

// pace waits until n more bytes may pass.
func (r *Relay) pace(direction, n int) {
	const burst = 2 * time.Millisecond // makes up for a sleep that lasts too long
	r.mu.Lock()
	var wait time.Duration
	if r.rate > 0 {
		wait = max(time.Until(r.freeAt[direction]), -burst) + time.Duration(n)*time.Second/time.Duration(r.rate)
		r.freeAt[direction] = time.Now().Add(wait)
	}
	r.mu.Unlock()
	time.Sleep(wait)
}

// Kill closes every open connection. New ones are still accepted.
func (r *Relay) Kill() {
	r.update(func() {
		for p := range r.pairs {
			r.drop(p)
		}
	})
}

// Conns returns the number of open connections.
func (r *Relay) Conns() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pairs)
}

func (r *Relay) update(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.changed.Broadcast()
}

// drop closes p. The caller holds r.mu.
func (r *Relay) drop(p *pair) {
	if _, open := r.pairs[p]; open {
		delete(r.pairs, p)
		close(p.dead)
		_ = p.client.Close()
		_ = p.server.Close()
	}
}

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.DialTimeout("tcp", r.target, patience)
		if err != nil {
			_ = client.Close()
			continue
		}
		p := &pair{client: client, server: server, dead: make(chan struct{})}
		r.update(func() {
			r.pairs[p] = struct{}{}
			if r.closed {
				r.drop(p)
			}
		})
		for direction, ends := range [2][2]net.Conn{toServer: {client, server}, toClient: {server, client}} {
			queue := make(chan chunk, 1024) // when it is full, TCP slows the sender
			r.running.Go(func() { r.receive(p, ends[0], queue) })
			r.running.Go(func() { r.deliver(p, direction, ends[1], queue) })
		}
	}
}

func (r *Relay) receive(p *pair, from net.Conn, queue chan<- chunk) {
	defer close(queue)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		r.mu.Lock()
		c := chunk{due: time.Now().Add(r.delay)}
		r.mu.Unlock()
		if err == nil {
			c.data = bytes.Clone(buffer[:n])
		}
		select {
		case queue <- c:
		case <-p.dead:
			return
		}
		if err != nil {
			return
		}
	}
}

func (r *Relay) deliver(p *pair, direction int, to net.Conn, queue <-chan chunk) {
	for c := range queue {
		if wait := time.Until(c.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-p.dead:
				return
			}
		}
		if !r.admit(p, direction) {
			continue
		}
		r.pace(direction, len(c.data))
		if _, err := to.Write(c.data); err != nil || c.data == nil {
			r.update(func() { r.drop(p) })
		}
	}
}

// admit waits while the direction is held, and reports whether a chunk may pass.
func (r *Relay) admit(p *pair, direction int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if _, open := r.pairs[p]; !open {
			return false
		}
		if r.silent {
			p.damaged = true
			return false
		}
		if !r.held[direction] {
			return true
		}
		r.changed.Wait()
	}
}
