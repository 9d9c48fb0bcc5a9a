package cache

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/engine"
)

// A Source says where a read's result came from. The metrics use the same words, and [Reads] counts each source.
type Source string

// The sources.
const (
	SourceL1       Source = "l1"       // the process
	SourceL2       Source = "l2"       // the backend
	SourceLoaded   Source = "loaded"   // the caller's own load
	SourceJoined   Source = "joined"   // another caller's load on this instance
	SourceStale    Source = "stale"    // an expired entry, or one that stood in for a failed load
	SourceBypassed Source = "bypassed" // the loader, with the cache left out
)

// Info describes the result of one read.
type Info struct {
	Source Source        // "" if the read failed before it had a result
	Age    time.Duration // since the value was loaded, on whichever instance
}

// GetWithInfo is like [Entity.Get], and also says where the result came from. It does so for
// [ErrNotFound] and a loader's error too.
func (e *Entity[K, V]) GetWithInfo(ctx context.Context, id K) (V, Info, error) {
	res, err := e.table.Read(ctx, id, engine.Reading)
	return res.Value, Info{Source(res.Source.String()), res.Age}, err
}
