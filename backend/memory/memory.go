// Package memory is a backend that lives in the process, for tests, demos and tools.
//
// A [Store] plays the server and each [Backend] a connection to it, so several caches can share one
// store as instances share one Redis. A change is announced before the call that made it returns.
//
// A store starts no goroutine and no timer, so it needs no closing and works under testing/synctest.
// Expired keys are freed by the next Do or Ping of any of its backends.
package memory

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
)

var errClosed = errors.New("memory: the backend is closed")

// A Backend is one cache's handle on a [Store].
type Backend struct {
	store *Store

	// Guarded by store.mu.
	listeners []backend.Listener
	closed    bool
}

var _ backend.Pusher = (*Backend)(nil)

// Open returns a new handle. Give each cache its own.
func (s *Store) Open() *Backend { return &Backend{store: s} }

// Listen adds a listener, which hears every announcement. It is called with the store locked,
// so it must not use the store.
func (b *Backend) Listen(l backend.Listener) {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	b.listeners = append(b.listeners, l)
}

// Do runs ops in order, with no other call in between.
func (b *Backend) Do(ctx context.Context, ops []backend.Op) {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	now := time.Now()
	b.store.expire(now)
	err := b.usable(ctx)
	for i := range ops {
		op := &ops[i]
		contract.Reset(op, cmp.Or(err, contract.Check(op)))
		if op.Err == nil {
			op.Err = b.store.apply(op, b, now)
		}
	}
}

// Ping returns nil unless ctx has ended or b is closed.
func (b *Backend) Ping(ctx context.Context) error {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	b.store.expire(time.Now())
	return b.usable(ctx)
}

// Close ends this handle and its watches. The store keeps its keys.
func (b *Backend) Close() error {
	b.store.mu.Lock()
	defer b.store.mu.Unlock()
	b.closed, b.listeners = true, nil
	return nil
}

func (b *Backend) usable(ctx context.Context) error {
	if b.closed {
		return errClosed
	}
	return ctx.Err()
}
