package frameworks_test

import (
	"context"
	"fmt"
	"time"

	"github.com/vikstrous/dataloadgen"

	"github.com/lamina/lamina/cache"
)

// batched returns a Get that gathers concurrent reads into one GetMany. Make one for each request.
func batched[K comparable, V any](request context.Context, e *cache.Entity[K, V]) func(context.Context, K) (V, error) {
	batches := dataloadgen.NewMappedLoader(func(_ context.Context, ids []K) (map[K]V, error) {
		return e.GetMany(request, ids)
	}, dataloadgen.WithWait(time.Millisecond))
	return func(ctx context.Context, id K) (V, error) {
		_, _ = batches.Load(ctx, id) // only brings the record into the process
		return e.Get(ctx, id)        // a local hit, which records the dependency in ctx
	}
}

func Example_dataloader() {
	products, closeCache := openProducts()
	defer closeCache()
	ctx := tenant.With(context.Background(), "acme")
	getProduct := batched(ctx, products)
	fmt.Println(getProduct(ctx, "kettle"))
	// Output: acme's kettle <nil>
}
