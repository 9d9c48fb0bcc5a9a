// Package compat checks that this build reads and invalidates what earlier ones stored.
//
// A fixture is never changed or removed. To add one after a format has grown, run
//
//	go test ./internal/compat -run TestWriteFixture -write NAME
//
// The tests run under synctest, whose clock always starts at the same time, so fixtures never expire.
package compat

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
)

var write = flag.String("write", "", "write a new fixture of this `name`")

type fixture struct {
	Reads map[string]string // what each read gave
	Keys  map[string][]byte // what the backend held afterwards
}

func (s *service) readAll(t *testing.T, names []string) map[string]string {
	t.Helper()
	s.loaded = nil
	got := make(map[string]string)
	for _, name := range names {
		var err error
		if got[name], err = s.reads[name](); err != nil {
			t.Fatalf("reading %s: %v", name, err)
		}
	}
	slices.Sort(s.loaded)
	return got
}

func TestFixturesAreReadAndInvalidated(t *testing.T) {
	paths := must(filepath.Glob("testdata/*.json"))
	if len(paths) == 0 {
		t.Fatal("there are no fixtures")
	}
	invalidations := map[string]struct {
		do    func(*service) error
		drops string
	}{
		"record": {func(s *service) error { return cache.Invalidate(s.ctx, s.cache, "product", scope, 915) }, "category http product"},
		"struct": {func(s *service) error { return cache.Invalidate(s.ctx, s.cache, "json", nil, sku{"a:b", 7}) }, "json"},
		"entity": {func(s *service) error { return s.products.InvalidateAll(s.ctx) }, "category http product"},
		"scope":  {func(s *service) error { return s.cache.InvalidateScope(s.ctx, tenant, "42") }, "category grpc http product"},
		"secret": {func(s *service) error { return s.cache.InvalidateScope(s.ctx, user, "hunter2") }, "compressed"},
		"tag":    {func(s *service) error { return s.cache.InvalidateTags(s.ctx, "summer sale") }, "category"},
		"url":    {func(s *service) error { return s.pages.Invalidate(s.ctx, pageURL) }, "http"},
		"call":   {func(s *service) error { return s.methods.Invalidate(s.ctx, checkMethod, checkRequest()) }, "grpc"},
		"all":    {func(s *service) error { return s.cache.InvalidateAll(s.ctx) }, "absent category compressed grpc http json product protobuf"},
	}
	for _, path := range paths {
		var f fixture
		if err := json.Unmarshal(must(os.ReadFile(path)), &f); err != nil {
			t.Fatal(err)
		}
		names := slices.Sorted(maps.Keys(f.Reads))
		for kind, invalidation := range invalidations {
			t.Run(filepath.Base(path)+"/"+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := memory.NewStore().Open()
					s := newService(t, b)
					for key, value := range f.Keys {
						b.Do(t.Context(), []backend.Op{{Kind: backend.Set, Key: key, Value: value, TTL: 24 * time.Hour}})
					}
					if got := s.readAll(t, names); !maps.Equal(got, f.Reads) || len(s.loaded) > 0 {
						t.Fatalf("loaded %v, and read\n%.200q\nwant no load, and\n%.200q", s.loaded, got, f.Reads)
					}
					if err := invalidation.do(s); err != nil {
						t.Fatal(err)
					}
					if s.readAll(t, names); strings.Join(s.loaded, " ") != invalidation.drops {
						t.Errorf("loaded %v again, want %s", s.loaded, invalidation.drops)
					}
				})
			})
		}
	}
}

// A recorder notes what a backend is left holding.
type recorder struct {
	backend.Backend
	keys map[string][]byte
}

func (r recorder) Do(ctx context.Context, ops []backend.Op) {
	r.Backend.Do(ctx, ops)
	for _, op := range ops {
		if op.Kind == backend.Delete {
			delete(r.keys, op.Key)
		} else if op.OK && (op.Kind == backend.Set || op.Kind == backend.Add) {
			r.keys[op.Key] = op.Value
		}
	}
}

func TestWriteFixture(t *testing.T) {
	if *write == "" {
		t.Skip("give -write NAME to add a fixture")
	}
	synctest.Test(t, func(t *testing.T) {
		r := recorder{memory.NewStore().Open(), make(map[string][]byte)}
		s := newService(t, r)
		f := fixture{Reads: s.readAll(t, slices.Sorted(maps.Keys(s.reads))), Keys: r.keys}
		file := must(os.OpenFile(filepath.Join("testdata", *write+".json"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
		out := json.NewEncoder(file)
		out.SetIndent("", "\t")
		if err := errors.Join(out.Encode(f), file.Close()); err != nil {
			t.Fatal(err)
		}
	})
}
