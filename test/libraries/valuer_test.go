package libraries_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/lib/pq"
	"github.com/shopspring/decimal"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
)

func TestQueryHoldsADatabasesArguments(t *testing.T) {
	type filter struct {
		Args []any
		Tags driver.Valuer
	}
	var got filter
	loads := 0
	search, err := cache.Define(cachetest.New(t, cache.Config{}), cache.Spec[cache.Query[filter], int]{
		Name: "search", TTL: time.Hour,
		Load: func(_ context.Context, q cache.Query[filter]) (int, error) {
			got = q.Value()
			loads++
			return loads, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	filters := func() []filter {
		return []filter{
			{Args: []any{pq.StringArray{"a", "b"}}},
			{Args: []any{pq.StringArray{"a,b"}}},
			{Args: []any{[]string{"a", "b"}}},
			{Args: []any{pq.Array([]string{"a", "b"})}},
			{Args: []any{pq.Array([]uuid.UUID{{1}})}},
			{Args: []any{sql.NullString{String: "a", Valid: true}, time.May}},
			{Args: []any{decimal.New(15, -1), uuid.UUID{2}}},
			{Tags: pq.Int64Array{1, 2}},
		}
	}
	for round := range 2 {
		for i, f := range filters() {
			if n, err := search.Get(t.Context(), cache.QueryOf(f)); n != i+1 || err != nil {
				t.Fatalf("round %d of %#v gave load %d, %v; want load %d", round, f, n, err, i+1)
			}
			if round == 0 && !reflect.DeepEqual(got, f) {
				t.Errorf("the loader got %#v, want %#v", got, f)
			}
		}
	}

	// The digest is of 81 a4 "Tags" 92 d9 21 "(github.com/lib/pq pq.Int64Array)" 92 01 02.
	key, err := search.Key(t.Context(), cache.QueryOf(filter{Tags: pq.Int64Array{1, 2}}))
	if want := ":e71e3807107d1a1d01d37fec3dcde7b8"; err != nil || !strings.HasSuffix(key, want) {
		t.Errorf("the key is %s, %v; want one that ends in %s", key, err, want)
	}
}
