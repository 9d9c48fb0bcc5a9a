package callcache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
)

// An entryCounter counts the operations on entries, their records and their leases.
type entryCounter struct {
	backend.Pusher
	ops atomic.Int64
}

func (c *entryCounter) Do(ctx context.Context, ops []backend.Op) {
	for _, op := range ops {
		if key, _ := keyspace.Parse(op.Key); key.Entity != "" || key.Kind == keyspace.KindLease {
			c.ops.Add(1)
		}
	}
	c.Pusher.Do(ctx, ops)
}

func TestWhatCannotBeStoredGoesStraightToItsHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counter := &entryCounter{Pusher: memory.NewStore().Open()}
		s := newServer(t, cachetest.New(t, cache.Config{Backend: counter}), public)
		// ask makes n requests, and returns how many ran the handler, and whether any used the backend.
		ask := func(n int, private bool) (runs int, usedBackend bool) {
			before := counter.ops.Load()
			for range n {
				_, err := s.Do(t.Context(), query, func(ctx context.Context) ([]byte, error) {
					runs++
					if private {
						cache.SetTTL(ctx, 0)
					}
					return nil, nil
				})
				if err != nil {
					t.Fatal(err)
				}
				synctest.Wait()
			}
			return runs, counter.ops.Load() > before
		}
		ask(8, true)
		if runs, used := ask(100, true); runs != 100 || used {
			t.Errorf("the handler ran %d times of 100; the backend was used: %t", runs, used)
		}
		time.Sleep(11 * time.Second)
		if _, used := ask(1, true); !used {
			t.Error("the key is not forgotten")
		}

		// One client's private replies cost the others one load, however many come in between.
		ask(100, true)
		ask(1, false)
		ask(100, true)
		if runs, _ := ask(10, false); runs != 1 {
			t.Errorf("the handler ran %d times for replies that could be stored, want 1", runs)
		}
	})
}

func TestAKeyThatSeemsUnstorableFindsAnotherInstancesEntry(t *testing.T) {
	for name, c := range map[string]struct {
		err    error
		within time.Duration
	}{
		"after failures":        {err: errors.New("the origin is down")},
		"after private replies": {within: 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := memory.NewStore()
			x := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open()}), public)
			y := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open()}), public)
			askX := func() string {
				reply, _ := x.Do(t.Context(), query, func(ctx context.Context) ([]byte, error) {
					cache.SetTTL(ctx, 0)
					return nil, c.err
				})
				return string(reply)
			}
			for range 20 {
				askX()
			}
			_, err := y.Do(t.Context(), query, func(context.Context) ([]byte, error) { return []byte("stored"), nil })
			if err != nil {
				t.Fatal(err)
			}
			for start := time.Now(); askX() != "stored"; time.Sleep(100 * time.Millisecond) {
				if time.Since(start) >= c.within {
					t.Fatalf("%s, the entry is not found within %v", name, c.within)
				}
			}
		})
	}
}
