package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/lamina/lamina/middleware/sqlcache"
)

const sampleOrders = `
	CREATE TABLE orders (id BIGINT PRIMARY KEY, tenant TEXT NOT NULL, product BIGINT NOT NULL, quantity BIGINT NOT NULL);
	WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
	INSERT INTO orders SELECT i, '42', 915 + i % 3, 1 + i % 3 FROM n`

// bestSeller stands for code that knows nothing of the cache.
func bestSeller(db *sql.DB, tenant string) (name string, err error) {
	err = db.QueryRow(`
		SELECT p.name_en FROM orders o JOIN products p ON p.tenant = o.tenant AND p.id = o.product
		WHERE o.tenant = $1 GROUP BY p.name_en ORDER BY sum(o.quantity) DESC LIMIT 1`, tenant).Scan(&name)
	return name, err
}

// playReports runs one query through a plain handle, and through one of package sqlcache.
func (s *stage) playReports(ctx context.Context, plain *sql.DB, c *Catalog) {
	cached, err := sqlcache.Open(c.cache, c.watcher, sqlcache.Options{})
	if !s.check(err) {
		return
	}
	defer cached.Close()

	s.scene("Code that knows nothing of the cache asks 30 times for the best seller")
	s.quiet(ctx)
	without := s.report("sql.Open", plain)
	with := s.report("sqlcache.Open", cached)
	fmt.Fprintf(s.out, "  That saved %v\n", (without - with).Round(time.Millisecond))

	s.scene("Another program adds a large order, and the answer follows")
	_, err = plain.ExecContext(ctx, `INSERT INTO orders VALUES (0, '42', 915, 9000)`)
	s.check(err)
	s.quiet(ctx)
	s.report("sqlcache.Open", cached)
}

func (s *stage) report(handle string, db *sql.DB) time.Duration {
	var name string
	var err error
	start := time.Now()
	for i := 0; i < 30 && err == nil; i++ {
		name, err = bestSeller(db, "42")
	}
	took := time.Since(start)
	if s.check(err) {
		fmt.Fprintf(s.out, "  %-13s  %-7s  in %v\n", handle, name, took.Round(100*time.Microsecond))
	}
	return took
}
