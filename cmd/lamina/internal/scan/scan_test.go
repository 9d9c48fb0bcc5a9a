package scan

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/internal/redisconn"
)

// pages is a server whose cursor is the number of a page. Its keys are letters.
type pages []string

func (pages) Layout(context.Context) (redisconn.Layout, error) { return redisconn.Layout{}, nil }

func (p pages) Scan(_ context.Context, cursor uint64, _ string, _ int) ([]string, uint64, error) {
	return strings.Fields(p[cursor]), (cursor + 1) % uint64(len(p)), nil
}

func (pages) Measure(_ context.Context, names []string) (keys []Key, _ error) {
	for _, name := range names {
		keys = append(keys, Key{Name: name})
	}
	return keys, nil
}

func (pages) Unlink(_ context.Context, keys []Key) ([]Key, error) { return keys, nil }

func names(t *testing.T, opts Options, servers ...Server) (got []string) {
	t.Helper()
	opts.Progress = func(int) {}
	if err := Walk(t.Context(), servers, opts, func(_ Server, keys []Key) error {
		for _, k := range keys {
			got = append(got, k.Name)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestWalkMeetsEachKeyOnce(t *testing.T) {
	got := names(t, Options{Limit: 5}, pages{"", "a b a", "", "", "b c", ""}, pages{""}, pages{"c d", "a e e"})
	if want := strings.Fields("a b c d e"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWalkChargesEmptyPagesToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		names(t, Options{Limit: 1, Rate: 2 * pageSize}, make(pages, 11), make(pages, 10))
		if took := time.Since(start).Round(time.Millisecond); took != 10*time.Second {
			t.Errorf("21 pages, at 2 a second, took %v", took)
		}
	})
}
