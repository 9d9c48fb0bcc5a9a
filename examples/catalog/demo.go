package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

const kettle, pan, parasol = 915, 916, 917

// productWithCurrency is Product as the next release has it.
type productWithCurrency struct {
	ID       int64
	Name     string
	Cents    int64
	Currency string
}

// runDemo plays instances A and B, and the next release as C, on one database and one backend.
func runDemo(ctx context.Context, db database, open func() (backend.Backend, error), out io.Writer) error {
	var caches [3]*cache.Cache
	for i := range caches {
		backend, err := open()
		if err != nil {
			return err
		}
		// A service name of its own keeps the demo's prices from a server on the same Redis.
		caches[i], err = cache.New(cache.Config{Service: "catalog-demo", Backend: backend, BackendTimeout: 5 * time.Second})
		if err != nil {
			return errors.Join(err, backend.Close())
		}
		defer caches[i].Close()
	}
	if err := caches[0].Health(ctx); err != nil {
		return fmt.Errorf("check REDIS_URL, or unset it: %w", err)
	}
	if _, err := db.ExecContext(ctx, sampleOrders); err != nil {
		return err
	}
	var instances [3]*Catalog
	for i := range instances {
		var err error
		instances[i], err = connect(ctx, db, caches[i])
		if err != nil {
			return err
		}
		defer instances[i].Close()
	}
	a, b, c := instances[0], instances[1], instances[2]
	if err := errors.Join(a.define(), b.define()); err != nil {
		return err
	}
	next, err := cache.Define(c.cache, cache.Spec[int64, productWithCurrency]{
		Name: "product", Version: 1, TTL: time.Hour,
		Scope: []*keyspace.Dimension{tenant}, Vary: []*keyspace.Dimension{locale},
		Load: func(ctx context.Context, id int64) (productWithCurrency, error) {
			p, err := c.loadProduct(ctx, id)
			return productWithCurrency{p.ID, p.Name, p.Cents, "EUR"}, err
		},
	})
	if err != nil {
		return err
	}

	s := &stage{out: out, instances: instances[:]}
	s.quiet(ctx)
	onA := view[int64, Product]{s, "A", a.cache, "product", a.Products}
	onB := view[int64, Product]{s, "B", b.cache, "product", b.Products}
	onC := view[int64, productWithCurrency]{s, "C", c.cache, "product", next}
	pageOnB := view[string, Category]{s, "B", b.cache, "category", b.Categories}
	shop, otherShop := tenant.With(ctx, "42"), tenant.With(ctx, "7")
	german := locale.With(shop, "de")

	s.scene("Instances A and B each load a product, and B then reads A's")
	onA.get(shop, kettle)
	onB.get(shop, pan)
	onB.get(shop, kettle)
	onB.get(shop, kettle)

	s.scene("Each locale is a variant of the record")
	onB.get(german, kettle)

	s.scene("A changes the price, and B sees it in every locale")
	s.check(a.SetPrice(shop, kettle, 2500))
	onB.getOnceDropped(shop, kettle)
	onB.getOnceDropped(german, kettle)

	s.scene("A category page is built from products")
	pageOnB.get(shop, "kitchen")
	pageOnB.get(shop, "kitchen")

	s.scene("A changes one product, and the page goes with it")
	s.check(a.SetPrice(shop, pan, 3900))
	pageOnB.getOnceDropped(shop, "kitchen")

	s.scene("Plain SQL renames a product and adds another. Nobody invalidates, and both instances see it")
	onA.get(shop, pan)
	_, err = db.ExecContext(ctx, `
		UPDATE products SET name_en = 'Skillet' WHERE tenant = '42' AND id = 916;
		INSERT INTO products VALUES ('42', 918, 'kitchen', 'Whisk', 'Schneebesen', 700, NULL)`)
	s.check(err)
	onA.getOnceDropped(shop, pan)
	pageOnB.getOnceDropped(shop, "kitchen")

	s.scene("A product on sale also depends on the sale's row")
	onB.get(shop, parasol)

	s.scene("A ends the sale, which drops the product too")
	s.check(a.EndSale(ctx, "summer-sale"))
	onB.getOnceDropped(shop, parasol)
	_, err = b.Products.Get(shop, kettle) // SQLite is watched by whole tables, so there this one went too
	s.check(err)

	s.scene("A changes a price inside a SQL transaction, and only A sees it")
	s.check(a.InTx(shop, func(inTx context.Context) error {
		err := a.SetPrice(inTx, kettle, 1900)
		onA.get(inTx, kettle)
		onB.get(shop, kettle)
		return err
	}))

	s.scene("The transaction commits")
	onB.getOnceDropped(shop, kettle)

	s.scene("Tenant 7 has a product 915 of its own")
	onB.get(otherShop, kettle)

	s.scene("A drops tenant 42 with one delete: its keys get a new generation, and tenant 7's stay")
	s.check(a.cache.InvalidateScope(ctx, tenant, "42"))
	onB.getOnceDropped(shop, kettle)
	onB.get(otherShop, kettle)

	s.scene("Release C adds a field to the struct, so it has keys of its own")
	onC.get(shop, kettle)
	onB.get(shop, kettle)

	s.scene("One change reaches both releases")
	s.check(a.SetPrice(shop, kettle, 2100))
	onC.getOnceDropped(shop, kettle)
	onB.getOnceDropped(shop, kettle)

	s.playReports(ctx, db.DB, a)
	return s.err
}
