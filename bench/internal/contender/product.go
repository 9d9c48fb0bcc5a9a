package contender

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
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

// LargeBytes is about the size of a large value.
const LargeBytes = 100_000

// Text returns n bytes of words and numbers, which compress about as well as a page or a list does.
func Text(n int) string {
	words := strings.Fields("light quick dry rock plate deep lugs wet ground trail shoe mesh upper foam heel grip size")
	random := rand.New(rand.NewPCG(3, 4))
	var b strings.Builder
	for b.Len() < n {
		b.WriteString(words[random.IntN(len(words))] + " " + strconv.Itoa(random.IntN(1000)) + " ")
	}
	return b.String()[:n]
}

// Half of a large product is one string, and half is a thousand.
var longDescription, manyTags = func() (description string, tags []string) {
	text := Text(LargeBytes)
	for rest := text[LargeBytes/2:]; rest != ""; rest = rest[50:] {
		tags = append(tags, rest[:50])
	}
	return text[:LargeBytes/2], tags
}()

// LoadLargeProduct is [LoadProduct] for a product of [LargeBytes].
func LoadLargeProduct(ctx context.Context, id int64) (Product, error) {
	p, err := LoadProduct(ctx, id)
	p.Description = longDescription
	p.Tags = manyTags
	return p, err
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
