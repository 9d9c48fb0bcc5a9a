// Package cachetest helps to test code that uses a cache.
//
// [New] returns a cache that needs no server. [CheckManifest] keeps a service's key templates in a
// committed file, so that a reviewer sees which keys a change retires. [RoundTrip] checks that a
// value survives its codec.
package cachetest

import (
	"cmp"
	"log/slog"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
)

// New returns a cache that is closed when the test ends. Its defaults differ from [cache.New]'s:
// the service is "test", the backend is a [memory.Store] of its own, the log goes to the test's
// output, and BackendTimeout is 10 seconds, so that a busy machine is not taken for an outage.
//
// To test two instances, give each a backend opened on one store. Under [testing/synctest], call
// New inside the bubble with the bubble's t; time.Sleep then expires entries at once.
func New(t testing.TB, cfg cache.Config) *cache.Cache {
	t.Helper()
	cfg.Service = cmp.Or(cfg.Service, "test")
	cfg.BackendTimeout = cmp.Or(cfg.BackendTimeout, 10*time.Second)
	if cfg.Backend == nil {
		cfg.Backend = memory.NewStore().Open()
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	c, err := cache.New(cfg)
	if err != nil {
		_ = cfg.Backend.Close() // the error that matters is New's
		t.Fatalf("cachetest: %v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("cachetest: closing the cache: %v", err)
		}
	})
	return c
}
