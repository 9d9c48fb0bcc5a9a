package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en", Allowed: []string{"en", "de"}})
)

const maxCents = 1_000_000_000

var errBadPrice = fmt.Errorf("a price is a whole number of cents, from 1 to %d", maxCents)

// A Product is as one locale sees it, with any sale taken off its price.
type Product struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Cents int64  `json:"cents"`
}

// A Category is a page of products.
type Category struct {
	Name     string    `json:"name"`
	Products []Product `json:"products"`
}

// A Catalog is one instance of the service.
type Catalog struct {
	Products   *cache.Entity[int64, Product]
	Categories *cache.Entity[string, Category]

	db    *sql.DB
	cache *cache.Cache
}

func newCatalog(db *sql.DB, shared *cache.Cache) (_ *Catalog, err error) {
	c := &Catalog{db: db, cache: shared}
	c.Products, err = cache.Define(c.cache, cache.Spec[int64, Product]{
		Name:        "product",
		Version:     1,
		TTL:         time.Hour,
		NotFoundTTL: time.Minute,
		Scope:       []*keyspace.Dimension{tenant},
		Vary:        []*keyspace.Dimension{locale},
		Load:        c.loadProduct,
	})
	if err != nil {
		return nil, err
	}
	c.Categories, err = cache.Define(c.cache, cache.Spec[string, Category]{
		Name:    "category",
		Version: 1,
		TTL:     time.Hour,
		Scope:   []*keyspace.Dimension{tenant},
		Vary:    []*keyspace.Dimension{locale},
		Load:    c.loadCategory,
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Catalog) loadProduct(ctx context.Context, id int64) (Product, error) {
	tenantID, _ := tenant.Value(ctx)
	language, _ := locale.Value(ctx)
	p := Product{ID: id}
	var sale sql.NullString
	err := c.conn(ctx).QueryRowContext(ctx, `
		SELECT iif(? = 'de', name_de, name_en), cents * (100 - ifnull(percent, 0)) / 100, sale
		FROM products LEFT JOIN sales ON sales.name = sale
		WHERE tenant = ? AND id = ?`, language, tenantID, id).Scan(&p.Name, &p.Cents, &sale)
	if errors.Is(err, sql.ErrNoRows) {
		return Product{}, cache.ErrNotFound
	}
	if sale.Valid {
		cache.Tag(ctx, sale.String)
	}
	return p, err
}

// loadCategory reads its products through ctx, so a change to any of them drops the page.
func (c *Catalog) loadCategory(ctx context.Context, name string) (Category, error) {
	ids, err := c.productsIn(ctx, name)
	if err != nil {
		return Category{}, err
	}
	if len(ids) == 0 {
		return Category{}, cache.ErrNotFound
	}
	products, err := c.Products.GetMany(ctx, ids)
	if err != nil {
		return Category{}, err
	}
	page := Category{Name: name}
	for _, id := range ids {
		if p, ok := products[id]; ok {
			page.Products = append(page.Products, p)
		}
	}
	return page, nil
}

func (c *Catalog) productsIn(ctx context.Context, category string) (ids []int64, err error) {
	tenantID, _ := tenant.Value(ctx)
	rows, err := c.conn(ctx).QueryContext(ctx, `SELECT id FROM products WHERE tenant = ? AND category = ? ORDER BY id`, tenantID, category)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// SetPrice changes the source, and then invalidates. That one call drops the product in every
// locale, and each category, HTTP page and gRPC reply that showed it.
func (c *Catalog) SetPrice(ctx context.Context, id, cents int64) error {
	tenantID, ok := tenant.Value(ctx)
	if !ok {
		return keyspace.ErrMissingDimension
	}
	if cents < 1 || cents > maxCents {
		return errBadPrice
	}
	ctx = context.WithoutCancel(ctx) // a cancelled write may have happened all the same
	result, err := c.conn(ctx).ExecContext(ctx, `UPDATE products SET cents = ? WHERE tenant = ? AND id = ?`, cents, tenantID, id)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err == nil && n == 0 {
		return cache.ErrNotFound
	}
	return ignoreQueued(c.Products.Invalidate(ctx, id))
}

// EndSale restores the prices of a sale's products, whichever tenants they belong to.
func (c *Catalog) EndSale(ctx context.Context, sale string) error {
	ctx = context.WithoutCancel(ctx)
	if _, err := c.conn(ctx).ExecContext(ctx, `UPDATE sales SET percent = 0 WHERE name = ?`, sale); err != nil {
		return err
	}
	return ignoreQueued(c.cache.InvalidateTags(ctx, sale))
}

// ignoreQueued lets a write succeed while Redis is down. The cache delivers the invalidation later.
func ignoreQueued(err error) error {
	if errors.Is(err, cache.ErrQueued) {
		return nil
	}
	return err
}
