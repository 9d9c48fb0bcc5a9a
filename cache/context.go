package cache

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/instance"
)

// Bypass returns a context under which reads go to the loader, unshared and unstored. Use it to
// read a record in order to modify it, and for reads inside a database transaction, so that uncommitted
// rows are not stored. A load that makes such a read is not stored either.
func Bypass(ctx context.Context) context.Context { return instance.Bypass(ctx) }

// Tag adds tags to the result of the loader or cached handler that calls it, for [Cache.InvalidateTags].
// It may come before or after the source is read. Outside a load it does nothing.
//
// Prefer Spec.Tags where the tags follow from the id. Tag costs round trips, and a key's first load
// is not stored if any tag at all is invalidated while it runs.
//
// An empty tag fails the read. In a handler it is logged, and the response is not stored.
func Tag(ctx context.Context, tags ...string) { instance.Tag(ctx, tags...) }

// SetTTL replaces the TTL of the result of the loader or cached handler that calls it. The last call
// counts, but after a ttl of zero or less the result is neither stored nor shared, nor is anything
// built from it. Outside a load it does nothing.
func SetTTL(ctx context.Context, ttl time.Duration) { instance.SetTTL(ctx, ttl) }
