package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/sqlwatch"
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

// A Catalog is one instance of the service. It never invalidates: the watcher's handle sees which rows
// each entry reads, and the database reports every change to them.
type Catalog struct {
	Products   *cache.Entity[int64, Product]
	Categories *cache.Entity[string, Category]

	db      *sql.DB
	cache   *cache.Cache
	watcher *sqlwatch.Watcher
}

// newCatalog returns a catalogue that is ready to be read. Close it before the cache.
func newCatalog(ctx context.Context, db database, shared *cache.Cache) (*Catalog, error) {
	c, err := connect(ctx, db, shared)
	if err != nil {
		return nil, err
	}
	if err := c.define(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// connect opens the database through a watcher. The catalogue has no entities yet.
func connect(ctx context.Context, db database, shared *cache.Cache) (*Catalog, error) {
	w, err := sqlwatch.Open(shared, db.driver, db.dataSource, sqlwatch.Options{})
	if err != nil {
		return nil, err
	}
	w.WatchAll()
	err = w.Install(ctx) // a service with a migration tool gives it w.Schema() instead
	if err == nil {
		err = w.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return &Catalog{db: w.DB(), cache: shared, watcher: w}, nil
}

// Close stops relaying the database's changes, and closes the handle.
func (c *Catalog) Close() error { return c.watcher.Close() }

func (c *Catalog) define() (err error) {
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
		return err
	}
	c.Categories, err = cache.Define(c.cache, cache.Spec[string, Category]{
		Name:    "category",
		Version: 1,
		TTL:     time.Hour,
		Scope:   []*keyspace.Dimension{tenant},
		Vary:    []*keyspace.Dimension{locale},
		Load:    c.loadCategory,
	})
	return err
}

func (c *Catalog) loadProduct(ctx context.Context, id int64) (Product, error) {
	tenantID, _ := tenant.Value(ctx)
	language, _ := locale.Value(ctx)
	p := Product{ID: id}
	err := c.conn(ctx).QueryRowContext(ctx, `
		SELECT CASE $1 WHEN 'de' THEN name_de ELSE name_en END, cents * (100 - coalesce(percent, 0)) / 100
		FROM products LEFT JOIN sales ON sales.name = sale
		WHERE tenant = $2 AND id = $3`, language, tenantID, id).Scan(&p.Name, &p.Cents)
	if errors.Is(err, sql.ErrNoRows) {
		return Product{}, cache.ErrNotFound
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
	const query = `SELECT id FROM products WHERE tenant = $1 AND category = $2 ORDER BY id`
	rows, err := c.conn(ctx).QueryContext(ctx, query, tenantID, category)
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

// SetPrice only changes the row. That drops the product in every locale, and each category, HTTP page
// and gRPC reply that showed it.
func (c *Catalog) SetPrice(ctx context.Context, id, cents int64) error {
	tenantID, ok := tenant.Value(ctx)
	if !ok {
		return keyspace.ErrMissingDimension
	}
	if cents < 1 || cents > maxCents {
		return errBadPrice
	}
	const update = `UPDATE products SET cents = $1 WHERE tenant = $2 AND id = $3`
	result, err := c.conn(ctx).ExecContext(ctx, update, cents, tenantID, id)
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); err == nil && n == 0 {
		return cache.ErrNotFound
	}
	return nil
}

// EndSale restores the prices of a sale's products, whichever tenants they belong to.
func (c *Catalog) EndSale(ctx context.Context, sale string) error {
	_, err := c.conn(ctx).ExecContext(ctx, `UPDATE sales SET percent = 0 WHERE name = $1`, sale)
	return err
}
