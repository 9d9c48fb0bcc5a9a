package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/lamina/lamina/cache"
)

// A stage prints the demo, up to its first error.
type stage struct {
	out       io.Writer
	instances []*Catalog
	err       error
}

func (s *stage) check(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return s.err == nil
}

func (s *stage) scene(title string) {
	if s.err == nil {
		fmt.Fprintf(s.out, "\n%s\n", title)
	}
}

// quiet waits until no instance has a change left to relay. Two may relay the same change, and the
// later one would turn one of the demo's hits into a miss.
func (s *stage) quiet(ctx context.Context) {
	for _, c := range s.instances {
		s.check(c.watcher.Sync(ctx))
	}
}

// A view is one entity on one instance.
type view[K comparable, V any] struct {
	*stage
	instance string
	cache    *cache.Cache
	name     string
	entity   *cache.Entity[K, V]
}

// get prints a value, its key, and where the cache's statistics say that it came from.
func (v view[K, V]) get(ctx context.Context, id K) {
	before := v.cache.Stats().Entities[v.name].Reads
	value, err := v.entity.Get(ctx, id)
	after := v.cache.Stats().Entities[v.name].Reads
	key, keyErr := v.entity.Key(ctx, id)
	if !v.check(err) || !v.check(keyErr) {
		return
	}
	source := "miss"
	switch {
	case after.L1 > before.L1:
		source = "L1 hit"
	case after.L2 > before.L2:
		source = "L2 hit"
	case after.Bypassed > before.Bypassed:
		source = "bypass"
	}
	fmt.Fprintf(v.out, "  %s  %-6s  %-75s  %v\n", v.instance, source, key, value)
}

// getOnceDropped first waits for a change to reach this instance by itself.
func (v view[K, V]) getOnceDropped(ctx context.Context, id K) {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if _, cached, err := v.entity.Peek(ctx, id); !v.check(err) || !cached {
			v.quiet(ctx)
			v.get(ctx, id)
			return
		}
	}
	v.check(fmt.Errorf("instance %s still has %s %v after its invalidation", v.instance, v.name, id))
}
