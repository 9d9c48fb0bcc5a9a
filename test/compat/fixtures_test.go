// Package compat checks that this build reads and invalidates what earlier ones stored: in committed
// fixtures, and beside a running build of each release.
//
// A fixture is never changed or removed. To add one after a format has grown, run
//
//	go -C test test ./compat -run TestWriteFixture -write NAME [-encrypted]
//
// Fixtures are written and read under synctest, whose clock always starts at the same time, so they never expire.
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
	"testing"
	"testing/synctest"
	"time"

	"github.com/lib/pq"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
)

var (
	write     = flag.String("write", "", "write a new fixture of this `name`")
	encrypted = flag.Bool("encrypted", false, "write it with encryption on")
)

type fixture struct {
	Encrypted bool
	Reads     map[string]string // what each read gave
	Keys      map[string][]byte // what the backend held afterwards
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newWholeService has every entry, also those that no release has a key for.
func newWholeService(t *testing.T, b backend.Backend, encrypted bool) addedService {
	s := newAddedService(t, cache.Config{Backend: b}, encrypted)
	addGuarded(s.service)
	args := cache.QueryOf([]any{pq.StringArray{"a", "b"}})
	entry(s.service, cache.Spec[cache.Query[[]any], int]{Name: "valuer"}, args, is(2))
	return s
}

func TestFixturesAreReadAndInvalidated(t *testing.T) {
	paths := must(filepath.Glob("testdata/*.json"))
	if len(paths) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, path := range paths {
		var f fixture
		check(t, json.Unmarshal(must(os.ReadFile(path)), &f))
		names := slices.Sorted(maps.Keys(f.Reads))
		try := func(kind string, invalidate func(addedService) error, drops []string) {
			t.Run(filepath.Base(path)+"/"+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := memory.NewStore().Open()
					s := newWholeService(t, b, f.Encrypted)
					for key, value := range f.Keys {
						b.Do(t.Context(), []backend.Op{{Kind: backend.Set, Key: key, Value: value, TTL: 24 * time.Hour}})
					}
					if got := s.read(t, names); !maps.Equal(got.Reads, f.Reads) || len(got.Loaded) > 0 {
						t.Fatalf("loaded %v, and read\n%.200q\nwant no load, and\n%.200q", got.Loaded, got.Reads, f.Reads)
					}
					check(t, invalidate(s))
					if got := s.read(t, names).Loaded; !slices.Equal(got, drops) {
						t.Errorf("loaded %v again, want %v", got, drops)
					}
				})
			})
		}
		for kind, i := range invalidations {
			try(kind, func(s addedService) error { return i.do(s.service) }, i.among(names))
		}
		for name, invalidate := range addedInvalidations {
			if slices.Contains(names, name) {
				try(name, invalidate, []string{name})
			}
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
		s := newWholeService(t, r, *encrypted)
		f := fixture{Encrypted: *encrypted, Reads: s.read(t, s.names()).Reads, Keys: r.keys}
		file := must(os.OpenFile(filepath.Join("testdata", *write+".json"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
		out := json.NewEncoder(file)
		out.SetIndent("", "\t")
		check(t, errors.Join(out.Encode(f), file.Close()))
	})
}
