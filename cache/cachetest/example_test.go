package cachetest_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
)

// An exampleT stands for a test's t, and prints its failures.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                           {}
func (*exampleT) Output() io.Writer                 { return os.Stderr }
func (*exampleT) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
func (t *exampleT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) end() {
	for _, f := range t.cleanups {
		f()
	}
}

// Two instances of a service share one store.
func ExampleNew() {
	t := new(exampleT)
	defer t.end()

	store, ctx := memory.NewStore(), context.Background()
	for _, instance := range []string{"first", "second"} {
		c := cachetest.New(t, cache.Config{Backend: store.Open()})
		names, err := cache.Define(c, cache.Spec[int, string]{
			Name: "name", TTL: time.Hour,
			Load: func(context.Context, int) (string, error) { return "loaded by the " + instance, nil },
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(names.Get(ctx, 915))
	}
	// Output:
	// loaded by the first <nil>
	// loaded by the first <nil>
}

// The manifest was committed when Title was called Name.
func ExampleCheckManifest() {
	t := new(exampleT)
	defer t.end()

	type Product struct {
		Title string
		Cents int64
	}
	c := cachetest.New(t, cache.Config{Service: "catalog"})
	_, err := cache.Define(c, cache.Spec[int, Product]{
		Name: "product", Version: 2, VersionNote: "prices include tax", TTL: time.Hour,
		Scope: []*keyspace.Dimension{keyspace.NewDimension("tenant", nil)},
	})
	if err != nil {
		log.Fatal(err)
	}
	cachetest.CheckManifest(t, c, "testdata/catalog.manifest")
	// Output:
	// cachetest: the code differs from the manifest:
	// entity product:
	//   field Name renamed to Title
	//   keys that go cold: catalog:product:v2-fcbhlq9d:tenant=<tenant>:g<generation>:<id>
	//   new keys: catalog:product:v2-375s2p3d:tenant=<tenant>:g<generation>:<id>
	// To write testdata/catalog.manifest from the code, run this test with LAMINA_UPDATE_MANIFEST=1.
}

func ExampleRoundTrip() {
	type Product struct {
		Name string
		Tags []string `json:",omitempty"`
	}
	sample := Product{Name: "Kettle", Tags: []string{}}

	fmt.Println(cachetest.RoundTrip(nil, sample))
	fmt.Println(cachetest.RoundTrip(codec.JSON{}, sample))
	// Output:
	// <nil>
	// cachetest: cachetest_test.Product does not survive its codec: field Tags was [], and came back as nil
}
