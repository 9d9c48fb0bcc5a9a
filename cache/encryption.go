package cache

import (
	"context"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
)

// Encryption protects what a cache stores in its backend from people who can read the backend.
// Every key is 32 random bytes. At least one field must be set.
type Encryption struct {
	// Keys encrypt the entries, with AES-256-GCM. The first key encrypts, and every key decrypts,
	// so keys can be rotated. An entry under any other key, or one that is not encrypted, is a miss.
	// There may be 64.
	Keys [][]byte

	// IDKey hides the ids of entities that set Spec.HideIDs. The names of their backend keys are made
	// with it, so it can never change, and every program that invalidates those entities needs it too.
	// It also keys the digests in the tags of package sqlwatch, and those by which the middlewares keep
	// apart the requests with different credentials. Without it, instances do not share responses
	// that a password or a short credential keeps apart, nor those under an identity that a binder has set.
	IDKey []byte
}

// String keeps the keys out of a printed Config.
func (Encryption) String() string { return "cache.Encryption" }

// GoString is String for the verb %#v.
func (e Encryption) GoString() string { return e.String() }

// MarshalText is String for a Config that is logged or written as JSON.
func (e Encryption) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// InvalidateHidden is [Invalidate] for an entity that sets Spec.HideIDs. c needs the same Encryption.IDKey.
func InvalidateHidden[K comparable](
	ctx context.Context, c *Cache, entity string, scope []*keyspace.Dimension, ids ...K,
) error {
	return instance.Invalidate(ctx, instance.Of(c), entity, scope, true, ids)
}
