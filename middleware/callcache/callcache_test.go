package callcache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/callcache"
)

var (
	public = callcache.Options{Name: "queries", TTL: time.Minute, Public: true}
	query  = []byte("{ products }")
)

// A server answers with the number of its run, after a second.
type server struct {
	*callcache.Table
	t    *testing.T
	runs *atomic.Int32
}

func newServer(t *testing.T, c *cache.Cache, opts callcache.Options) server {
	table, err := callcache.New(c, opts)
	if err != nil {
		t.Fatal(err)
	}
	return server{table, t, new(atomic.Int32)}
}

func (s server) handle(context.Context) ([]byte, error) {
	run := s.runs.Add(1)
	time.Sleep(time.Second)
	return fmt.Append(nil, run), nil
}

func (s server) expect(ctx context.Context, want string) {
	s.t.Helper()
	reply, err := s.Do(ctx, query, s.handle)
	if string(reply) != want || err != nil {
		s.t.Errorf("got %q, %v; want %q", reply, err, want)
	}
	clear(reply) // it is this caller's own
}

// An overdue is a context whose deadline has passed, and whose timer has yet to fire.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

// A connection that was given the deadline fails by its own timer, and the handler may then stop halfway.
func TestAReplyThatEndsAfterItsDeadlineIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, cachetest.New(t, cache.Config{}), public)
		s.expect(overdue{t.Context()}, "1")
		s.expect(t.Context(), "2")
		s.expect(t.Context(), "2")
	})
}

func TestInstancesShareRepliesAndInvalidations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		x := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open()}), public)
		y := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open()}), public)
		y.runs = x.runs
		var wg sync.WaitGroup
		for i := range 10 {
			wg.Go(func() { []server{x, y}[i%2].expect(t.Context(), "1") })
		}
		wg.Wait()
		y.expect(t.Context(), "1")
		for i, invalidate := range []func() error{
			func() error { return x.Invalidate(t.Context(), query) },
			func() error { return x.InvalidateAll(t.Context()) },
		} {
			if err := invalidate(); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			y.expect(t.Context(), fmt.Sprint(i+2))
		}
	})
}

func TestWhatGoesWrongStaysWithItsCaller(t *testing.T) {
	for name, first := range map[string]func(ctx context.Context, leave func()) error{
		"error":   func(context.Context, func()) error { return errors.New("not for you") },
		"absence": func(context.Context, func()) error { return cache.ErrNotFound },
		"panic":   func(context.Context, func()) error { panic("boom") },
		"left":    func(_ context.Context, leave func()) error { leave(); return nil },
		"private": func(ctx context.Context, _ func()) error { cache.SetTTL(ctx, 0); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(t, cachetest.New(t, cache.Config{}), public)
				var wg sync.WaitGroup
				wg.Go(func() {
					defer func() {
						if p := recover(); (p != nil) != (name == "panic") {
							t.Errorf("the caller's panic is %v", p)
						}
					}()
					ctx, leave := context.WithCancel(t.Context())
					defer leave()
					var own error
					reply, err := s.Do(ctx, query, func(ctx context.Context) ([]byte, error) {
						time.Sleep(time.Second)
						own = first(ctx, leave)
						return []byte("own"), own
					})
					if string(reply) != "own" || !errors.Is(err, own) {
						t.Errorf("the first caller got %q, %v", reply, err)
					}
				})
				synctest.Wait()
				s.expect(t.Context(), "1")
				wg.Wait()
			})
		})
	}
}

func TestIdentities(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, opts := cachetest.New(t, cache.Config{}), callcache.Options{Name: "queries", TTL: time.Minute}
		if _, err := callcache.New(c, opts); err == nil || !strings.Contains(err.Error(), "Identity") {
			t.Errorf("with neither Public nor an identity, the error is: %v", err)
		}
		user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
		opts.Scope = []*keyspace.Dimension{user}
		s := newServer(t, c, opts)
		for _, call := range [][2]string{{"ann", "1"}, {"bob", "2"}, {"ann", "1"}, {"", "3"}, {"", "4"}} {
			s.expect(user.With(t.Context(), call[0]), call[1])
		}
	})
}

// The record's generation is how one release invalidates another's replies, so its name never changes.
func TestStoredKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cachetest.New(t, cache.Config{Service: "shop", Backend: memory.NewStore().Open()})
		newServer(t, c, public).expect(t.Context(), "1")
		if got, want := instance.Of(c).Entities()[0].Keys.String(), "shop:queries:v0-4nc0deoe:g<generation>:<id>"; got != want {
			t.Errorf("the key is %s, want %s", got, want)
		}
		const generation = "shop:gen:record:queries:42896ad58fa857b97a8906a9092940da"
		if existed, err := instance.Of(c).InvalidateGenerations(t.Context(), metrics.TargetRecord, generation); existed != 1 || err != nil {
			t.Errorf("%s did not exist: %v", generation, err)
		}
	})
}
