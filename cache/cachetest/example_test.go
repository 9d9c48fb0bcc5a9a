package cachetest_test

import (
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
)

// catalog returns a cache with one entity, whose values have type V.
func catalog[V any]() *cache.Cache {
	c, err := cache.New(cache.Config{Service: "catalog"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = cache.Define(c, cache.Spec[int, V]{
		Name: "product", Version: 2, VersionNote: "prices include tax", TTL: time.Hour,
		Scope: []*keyspace.Dimension{keyspace.NewDimension("tenant", nil)},
	})
	if err != nil {
		log.Fatal(err)
	}
	return c
}

func ExampleManifest() {
	type Product struct {
		Name  string
		Cents int64
	}
	c := catalog[Product]()
	defer c.Close()

	fmt.Print(cachetest.Manifest(c))
	// Output:
	// # Generated from the code by cachetest. When a key line changes, the old keys go cold.
	// lamina-manifest 1
	// service catalog
	//
	// entity product
	//   key catalog:product:v2-fcbhlq9d:tenant=<tenant>:g<generation>:<id>
	//   version 2
	//   note "prices include tax"
	//   ttl 1h0m0s
	//   scope tenant
	//   id int
	//   codec msgpack
	//   field . struct of 2
	//   field Name string
	//   field Cents int64
}

func ExampleCompareManifest() {
	released := catalog[struct{ Name string }]()
	defer released.Close()
	edited := catalog[struct{ Title string }]()
	defer edited.Close()

	fmt.Println(cachetest.CompareManifest(edited, cachetest.Manifest(released)))
	// Output:
	// cachetest: the code differs from the manifest:
	// entity product:
	//   field Name renamed to Title
	//   keys that go cold: catalog:product:v2-u0ifog4f:tenant=<tenant>:g<generation>:<id>
	//   new keys: catalog:product:v2-apo9j7oi:tenant=<tenant>:g<generation>:<id>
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
