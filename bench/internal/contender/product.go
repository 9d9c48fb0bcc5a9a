package contender

import (
	"context"
	"strconv"
	"time"
)

// A Product is the value in every row. As msgpack with field names it takes about 250 bytes.
type Product struct {
	ID          int64
	SKU         string
	Name        string
	Description string
	PriceCents  int64
	Currency    string
	Tags        []string
	Stock       int
	Active      bool
	UpdatedAt   time.Time
}

// LoadProduct is a source that answers at once, so that a row times the cache alone.
func LoadProduct(_ context.Context, id int64) (Product, error) {
	n := strconv.FormatInt(id, 10)
	return Product{
		ID:          id,
		SKU:         "SKU-" + n,
		Name:        "Trail running shoe " + n,
		Description: "Light and quick to dry, with a rock plate and deep lugs for wet ground.",
		PriceCents:  4999 + id%10000,
		Currency:    "EUR",
		Tags:        []string{"shoes", "outdoor", "sale"},
		Stock:       int(id % 500),
		Active:      true,
		UpdatedAt:   time.Unix(1_750_000_000+id, 0).UTC(),
	}, nil
}
