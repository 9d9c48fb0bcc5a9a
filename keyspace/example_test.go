package keyspace_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/lamina/lamina/keyspace"
)

func ExampleNewDimension() {
	locale := keyspace.NewDimension("locale", &keyspace.DimensionOptions{
		Default:   "en",
		Allowed:   []string{"en", "de", "fr"},
		Normalize: strings.ToLower,
	})

	ctx := context.Background()
	fmt.Println(locale.Value(ctx))
	fmt.Println(locale.Value(locale.With(ctx, "DE")))
	fmt.Println(locale.Value(locale.With(ctx, "tlh")))
	// Output:
	// en true
	// de true
	// en true
}

// A service that already keeps the signed-in user in its context need not call With.
func ExampleDimensionOptions() {
	type userKey struct{}
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{
		Identity: true,
		From: func(ctx context.Context) (string, bool) {
			id, ok := ctx.Value(userKey{}).(string)
			return id, ok
		},
	})

	ctx := context.Background()
	_, ok := user.Value(ctx)
	fmt.Println(ok)
	fmt.Println(user.Value(context.WithValue(ctx, userKey{}, "u-17")))
	// Output:
	// false
	// u-17 true
}

func ExampleBuilder() {
	tenant := keyspace.NewDimension("tenant", nil)
	builder, err := keyspace.NewBuilder[string](keyspace.Schema{
		Service: "catalog", Entity: "search", Version: 1, Scope: []*keyspace.Dimension{tenant},
	})
	if err != nil {
		log.Fatal(err)
	}
	key, err := builder.Append(tenant.With(context.Background(), "42"), nil, "1x9k", "red kettle")
	fmt.Println(string(key), err)
	// Output: catalog:search:v1-r9uoroq4:tenant=42:g1x9k:red%20kettle <nil>
}

func ExampleParse() {
	key, err := keyspace.Parse("catalog:product:v1-9f3a2c1d:tenant=42:g1x9k3f0a:915:locale=de")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(key.Kind, key.Entity, key.ID[0].Value, key.Scope[0].Name, key.Scope[0].Value)
	// Output: entry product 915 tenant 42
}
