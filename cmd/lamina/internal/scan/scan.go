// Package scan walks the keys of every primary, at a limited rate, and meets each key once.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/redisconn"
)

// pageSize keeps a page's commands, two for each key, under the 2,000 at which rueidis would move
// them to another connection.
const pageSize = 500

// A Key is a key with what the server says of it.
type Key struct {
	Name  string
	Bytes int64 // of the server's memory
	NoTTL bool
}

// A Server is one primary.
type Server interface {
	// Layout says who owns which slots. It is empty outside a cluster.
	Layout(ctx context.Context) (redisconn.Layout, error)
	// Scan is the SCAN command.
	Scan(ctx context.Context, cursor uint64, match string, count int) (names []string, next uint64, err error)
	// Measure leaves out the keys that are gone. With ErrMoved it still returns the others.
	Measure(ctx context.Context, names []string) ([]Key, error)
	// Unlink deletes keys and returns those that were there, as Measure does.
	Unlink(ctx context.Context, keys []Key) ([]Key, error)
}

// ErrMoved says that a walk went on to its end, but may have missed keys.
var ErrMoved = errors.New("cluster slots moved during the scan, so keys may have been missed; run it again")

// Options configure a Walk.
type Options struct {
	Prefix   string      // only keys that start with it; it holds no glob character
	Rate     int         // keys looked at each second, over all servers; 0: no limit
	Limit    int         // the most keys to visit
	Progress func(n int) // told about how many more keys have been looked at
}

// Walk calls visit with each page of keys. It keeps a 64-bit hash of every key, because SCAN may
// return one many times. visit may return ErrMoved.
func Walk(ctx context.Context, servers []Server, opts Options, visit func(Server, []Key) error) error {
	w := walk{Options: opts, visit: visit, page: pageSize, seed: maphash.MakeSeed(), seen: make(map[uint64]struct{})}
	w.limiter = rate.NewLimiter(rate.Inf, 0)
	if opts.Rate > 0 {
		w.page = min(w.page, opts.Rate)
		w.limiter = rate.NewLimiter(rate.Limit(opts.Rate), w.page)
	}
	before, err := layouts(ctx, servers)
	if err != nil {
		return err
	}
	for _, s := range servers {
		if err := w.server(ctx, s); err != nil {
			return err
		}
	}
	// A slot that moved to a server whose scan was over has caused no redirect.
	after, err := layouts(ctx, servers)
	if err == nil && !slices.EqualFunc(before, after, redisconn.Layout.Equal) {
		return ErrMoved
	}
	return cmp.Or(err, w.moved)
}

// layouts asks every server, since those with no part in a move hear of it late.
func layouts(ctx context.Context, servers []Server) (all []redisconn.Layout, _ error) {
	for _, s := range servers {
		layout, err := s.Layout(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, layout)
	}
	return all, nil
}

type walk struct {
	Options
	visit   func(Server, []Key) error
	page    int
	limiter *rate.Limiter
	seed    maphash.Seed
	seen    map[uint64]struct{}
	moved   error
}

func (w *walk) server(ctx context.Context, s Server) error {
	for cursor := uint64(0); ; {
		// A page costs the server its COUNT, however few keys match.
		if err := w.limiter.WaitN(ctx, w.page); err != nil {
			return err
		}
		names, next, err := s.Scan(ctx, cursor, w.Prefix+"*", w.page)
		if err != nil {
			return err
		}
		w.Progress(max(w.page, len(names)))
		for chunk := range slices.Chunk(names, pageSize) {
			if err := w.chunk(ctx, s, chunk); err != nil {
				return err
			}
		}
		cursor = next
		if cursor == 0 { // only this ends a scan; an empty page does not
			return nil
		}
	}
}

func (w *walk) chunk(ctx context.Context, s Server, names []string) error {
	keys, err := s.Measure(ctx, names)
	if err := w.tolerate(err); err != nil {
		return err
	}
	var fresh []Key
	var full error
	for _, k := range keys {
		hash := maphash.String(w.seed, k.Name)
		if _, again := w.seen[hash]; again {
			continue
		}
		if len(w.seen) == w.Limit {
			full = fmt.Errorf("there are more than %d keys; raise --limit to reach the rest", w.Limit)
			break
		}
		w.seen[hash] = struct{}{}
		fresh = append(fresh, k)
	}
	if err := w.tolerate(w.visit(s, fresh)); err != nil {
		return err
	}
	return full
}

// tolerate keeps ErrMoved for the end of the walk.
func (w *walk) tolerate(err error) error {
	if errors.Is(err, ErrMoved) {
		w.moved = err
		return nil
	}
	return err
}
