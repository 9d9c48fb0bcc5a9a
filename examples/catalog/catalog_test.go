package main

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestCatalog(t *testing.T) *Catalog {
	db, err := openSQLite(t.Context(), filepath.Join(t.TempDir(), "a catalog?#%.db"))
	must(t, err)
	t.Cleanup(func() { db.Close() })
	c, err := newCatalog(t.Context(), db, cachetest.New(t, cache.Config{Service: "catalog"}))
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// TestManifest makes a change that retires keys show in its diff.
func TestManifest(t *testing.T) {
	c := newTestCatalog(t)
	_, err := newMux(c)
	must(t, err)
	_, err = newGRPCServer(c)
	must(t, err)
	cachetest.CheckManifest(t, c.cache, "testdata/catalog.manifest")
}

func TestValuesSurviveTheCodec(t *testing.T) {
	must(t, cachetest.RoundTrip(nil, Category{Name: "kitchen", Products: []Product{{ID: 915, Name: "Kettle", Cents: 2900}}}))
}

func TestRollbackChangesNothing(t *testing.T) {
	c, ctx := newTestCatalog(t), tenant.With(t.Context(), "42")
	wantCents := func(ctx context.Context, want int64) {
		t.Helper()
		if page, err := c.Categories.Get(ctx, "kitchen"); err != nil || page.Products[0].Cents != want {
			t.Errorf("got %v, %v; want a first price of %d", page, err, want)
		}
	}
	err := c.InTx(ctx, func(ctx context.Context) error {
		must(t, c.SetPrice(ctx, kettle, 100))
		wantCents(ctx, 100)
		return c.SetPrice(ctx, pan, -1)
	})
	if !errors.Is(err, errBadPrice) {
		t.Errorf("got %v, want errBadPrice", err)
	}
	wantCents(ctx, 2900)
}
