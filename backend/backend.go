// Package backend defines the store behind a cache's shared tier.
//
// A [Backend] keeps bytes under keys and knows nothing of what the keys mean. It needs only
// single-key commands. One that can also announce changes implements [Pusher], which lets a
// cache keep its local copies until it hears of a change.
//
// The subpackages redis, memcached and memory are ready to use. Package backendtest checks
// any other implementation against the contract stated here.
package backend

import (
	"context"
	"errors"
	"time"
)

// A Backend is a store of bytes that expire. Its methods are safe for concurrent use.
type Backend interface {
	// Do runs a batch in one round trip, and fills in the results of every Op.
	//
	// Operations on one key run in the order given; those on different keys, in any order.
	// Reads see every write that was acknowledged before the call, so they never go to a replica.
	// A write that may have reached the server is never sent again: repeating an Add after a
	// Delete would revive invalidated entries.
	//
	// Do returns as soon as ctx ends, whatever the server does, and does not touch ops afterwards.
	// Callers never modify a Value, so Do may keep one or hand out its own.
	Do(ctx context.Context, ops []Op)

	// Ping returns nil if every server that holds keys answered, and returns as soon as ctx ends.
	// It also restores lost connections, so that an idle Backend recovers.
	Ping(ctx context.Context) error

	// Close releases the connections and goroutines. Calls in flight and later ones fail.
	Close() error
}

// A Pusher is a Backend that can announce changes to watched keys.
//
// When its Ping returns nil, every change to a watched key that was acknowledged to anyone
// before the Ping began has been announced, by Changed or by Lost.
type Pusher interface {
	Backend

	// Listen adds a listener, which hears every announcement from then on. No Op is Watched
	// before the first call.
	Listen(l Listener)
}

// A Listener hears a [Pusher]'s announcements. Its methods do not block, and may run on any
// goroutine, even before the Do that watched the key has returned.
type Listener interface {
	// Changed says that key may have been written, extended, deleted or evicted, and is no
	// longer watched. A needless call is harmless.
	Changed(key string)

	// Lost says that any key may have changed, and that none is watched: a connection ended,
	// the store was flushed, or keys moved to another server.
	Lost()
}

// A Kind says what an [Op] does.
type Kind uint8

// The kinds of operation.
const (
	Get       Kind = iota + 1 // reads Value, and leaves no trace in the store
	Watch                     // reads Value, and asks for the key's next change to be announced
	Set                       // writes Value, to live for at least TTL
	Add                       // is Set if the key is absent, and otherwise changes nothing
	Extend                    // makes a key that exists live for TTL from now
	Remaining                 // reads TTL: the time left, or 0 if the store cannot tell or the key has no expiry
	Delete                    // removes the key, whatever it holds
)

// An Op is one operation on one key, and its result.
type Op struct {
	Key   string        // at most 250 bytes, with no space or control byte
	Value []byte        // given to Set and Add; returned by Get and Watch
	TTL   time.Duration // given to Set, Add and Extend, where it is positive; returned by Remaining

	// Err is why the operation failed. A failed write may still have taken effect.
	Err error

	// Node is empty unless a [Replicated] backend has sent the operation on. It then names the node that ran it.
	Node string

	// Kind says what to do.
	Kind Kind

	// OK reports that Set or Add wrote the value, or that Get, Watch, Extend or Delete found the key.
	OK bool

	// Watched reports that Watch found the key and that its next change will be announced.
	// It stays false on a store that cannot push.
	Watched bool
}

// Errors that a cache tells apart, with [errors.Is]. Any other means that the store was not reached.
var (
	// ErrRefused means that the server answered, but declined: it is full, read-only or loading,
	// the value is too large, or the user lacks a permission.
	ErrRefused = errors.New("backend: refused by the server")

	// ErrWrongType means that Get or Watch found something other than bytes, such as a Redis list.
	// A backend that reads many keys with one command may report those as missing, unless they follow an Add.
	ErrWrongType = errors.New("backend: key holds another type")

	// ErrAuth means that the server rejected the credentials, or wants some.
	ErrAuth = errors.New("backend: authentication failed")
)
