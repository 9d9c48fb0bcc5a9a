// Package memcached is a backend on one or more memcached servers.
//
// Memcached cannot announce changes, so a cache on it checks its local copies again after
// MaxStaleness. Each key lives on one server, chosen from the servers' addresses. Every instance
// must therefore name the same servers, spelled the same way, in any order. A key never moves to
// another server when its own is down, since a delete sent there would leave the old value in place.
//
// For the same reason, a proxy in front of memcached must not reroute keys. Letter case does not matter in a
// server's name, and names are resolved at each dial. A user and password are for servers that were started with
// --auth-file; SASL is not supported. In a password, write "%" as %25.
//
// TTLs are rounded up to whole seconds, plus two for the server's coarse clock, so that a key never expires early.
// A TTL over 30 days is sent as a date, so it depends on the two hosts' clocks, and it ends in January 2038 at the
// latest. One command reads up to 256 keys, or 8 KiB of key names, and a batch uses at most half of a server's
// connections.
package memcached

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
)

// Options tune a [Backend]. The zero value is the default.
type Options struct {
	// MaxConns limits the connections to each server. The default is 32.
	MaxConns int

	// Timeout limits each wait for a free connection, a dial or a reply, unless the call's
	// context ends sooner. The default is 5 s.
	Timeout time.Duration

	// Dial opens a connection, and returns when ctx ends. Nil means a [net.Dialer].
	// For TLS, give the DialContext of a [crypto/tls.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Backend is a [backend.Backend] on memcached. It runs no goroutine between calls.
type Backend struct {
	servers []*server
	life    context.Context // ends at Close
	end     func()
}

var _ backend.Backend = (*Backend)(nil)

var errClosed = errors.New("the backend is closed")

// Open returns a backend on the servers that url names, in one of these forms:
//
//	memcached://[user:password@]host[:port][,host[:port]...]
//	memcached:///path/to/socket
//
// It makes no connection, so a server that is down is not an error. opts may be nil.
func Open(url string, opts *Options) (*Backend, error) {
	target, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("memcached: bad URL: %w", err)
	}
	o := *cmp.Or(opts, &Options{})
	if o.MaxConns < 0 {
		return nil, fmt.Errorf("memcached: Options.MaxConns is %d; give a positive number, or 0 for the default", o.MaxConns)
	}
	if o.Timeout < 0 {
		return nil, fmt.Errorf("memcached: Options.Timeout is %v; give a positive time, or 0 for the default", o.Timeout)
	}
	o.MaxConns = cmp.Or(o.MaxConns, 32)
	o.Timeout = cmp.Or(o.Timeout, 5*time.Second)
	if o.Dial == nil {
		o.Dial = new(net.Dialer).DialContext
	}

	b := new(Backend)
	b.life, b.end = context.WithCancel(context.Background())
	for _, addr := range target.addrs {
		b.servers = append(b.servers, &server{
			Options: o, network: target.network, addr: addr, credentials: target.credentials,
			seed: xxhash.Sum64String(addr), slots: make(chan struct{}, o.MaxConns),
		})
	}
	return b, nil
}

// Do runs ops on their servers side by side. A server's reads share a multi-get. The client
// library cannot pipeline writes, so they are spread over the free connections, and each further
// operation on one key costs a further round trip. Remaining always gives 0.
func (b *Backend) Do(ctx context.Context, ops []backend.Op) {
	ctx, done := b.call(ctx)
	defer done()
	portions := make(map[*server][]*backend.Op, len(b.servers))
	for i := range ops {
		op := &ops[i]
		contract.Reset(op, cmp.Or(contract.Check(op), checkKey(op.Key)))
		if op.Err != nil {
			continue
		}
		s := b.serverOf(op.Key)
		if op.Kind == backend.Remaining {
			op.Err = s.explain(ctx, ctx.Err())
			continue
		}
		portions[s] = append(portions[s], op)
	}
	var others sync.WaitGroup
	left := len(portions)
	for s, part := range portions {
		left--
		if left == 0 {
			s.do(ctx, part)
		} else {
			others.Go(func() { s.do(ctx, part) })
		}
	}
	others.Wait()
}

// Ping returns nil if every server answered, and otherwise names those that did not.
func (b *Backend) Ping(ctx context.Context) error {
	ctx, done := b.call(ctx)
	defer done()
	errs := make([]error, len(b.servers))
	var pings sync.WaitGroup
	for i, s := range b.servers {
		pings.Go(func() { errs[i] = s.ping(ctx) })
	}
	pings.Wait()
	return contract.ByNode(b.Nodes(), errs)
}

// Close fails the calls in flight and closes the connections. It may be called more than once.
func (b *Backend) Close() error {
	b.end()
	for _, s := range b.servers {
		s.close()
	}
	return nil
}

// call returns a context that also ends at Close.
func (b *Backend) call(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if b.life.Err() != nil {
		cancel(errClosed) // AfterFunc would do it too late
		return ctx, func() {}
	}
	stop := context.AfterFunc(b.life, func() { cancel(errClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// serverOf is rendezvous hashing: the order of the servers does not matter, and adding one moves
// only the keys that it takes. Releases must agree on it, or their deletes would miss each other.
func (b *Backend) serverOf(key string) *server {
	if len(b.servers) == 1 {
		return b.servers[0]
	}
	var best *server
	var highest uint64
	var digest xxhash.Digest
	for _, s := range b.servers {
		digest.ResetWithSeed(s.seed)
		_, _ = digest.WriteString(key) // never fails
		if score := digest.Sum64(); score >= highest {
			best, highest = s, score
		}
	}
	return best
}
