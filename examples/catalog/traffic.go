package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// The visitors of -traffic browse shops of their own, so the sample tenants keep their prices.
const (
	shops, shelves, productsPerShop = 3, 12, 120

	visitEvery = 4 * time.Millisecond // when there is most traffic
)

func shopName(n int) string { return fmt.Sprint("shop-", n+1) }

func stockShops(ctx context.Context, db querier) error {
	var rows []string
	for shop := range shops {
		for id := range productsPerShop {
			rows = append(rows, fmt.Sprintf("('%s', %d, 'shelf-%d', 'Item %[2]d', 'Artikel %[2]d', 990, NULL)", shopName(shop), id, id%shelves))
		}
	}
	_, err := db.ExecContext(ctx, "INSERT INTO products VALUES "+strings.Join(rows, ", ")+" ON CONFLICT DO NOTHING")
	return err
}

// sendTraffic browses the server at addr and changes some prices, until ctx ends.
func sendTraffic(ctx context.Context, addr string) {
	popular := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 2, productsPerShop-1)
	for start := time.Now(); ctx.Err() == nil; {
		method := http.MethodGet
		id := popular.Uint64()
		path := fmt.Sprint("products/", id)
		switch {
		case rand.N(3000) == 0: // seldom, since on SQLite a change drops all that has read its table
			method = http.MethodPut
			path = fmt.Sprintf("products/%d/price?cents=%d", rand.N(productsPerShop), 500+rand.N(5000))
		case rand.N(4) == 0:
			path = fmt.Sprint("categories/shelf-", id%shelves)
		}
		if method == http.MethodGet && rand.N(5) == 0 {
			path += fmt.Sprint("?campaign=", rand.N(50)) // another page, built from the same entries
		}
		url := fmt.Sprintf("http://%s/tenants/%s/%s", addr, shopName(rand.N(shops)), path)
		if err := visit(ctx, method, url); err != nil && ctx.Err() == nil {
			slog.Warn("a visit failed", "error", err)
		}
		wave := 1.5 + math.Sin(time.Since(start).Seconds()/8)/2 // so that the plots have something to show
		time.Sleep(time.Duration(wave * float64(visitEvery)))
	}
}

func visit(ctx context.Context, method, url string) error {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err
	}
	if rand.N(4) == 0 {
		req.Header.Set("Accept-Language", "de")
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
