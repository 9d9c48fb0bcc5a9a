package ormtypes_test

import (
	"context"
	"testing"
	"time"

	entsql "entgo.io/ent/dialect/sql"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/test/ormtypes/internal/ent"
	"github.com/lamina/lamina/test/ormtypes/internal/ent/category"
)

func TestEntThroughAWatchersHandle(t *testing.T) {
	ctx, c := t.Context(), cachetest.New(t, cache.Config{Service: "shop", MaxStaleness: time.Minute})
	w := must(sqlwatch.Open(c, "pgx", testserver.Postgres(t).URL(), sqlwatch.Options{}))
	defer w.Close()
	must(w.DB().Exec(`CREATE TABLE categories (
		id serial PRIMARY KEY, name text, token text, attrs jsonb, category_children int REFERENCES categories)`))
	client := ent.NewClient(ent.Driver(entsql.OpenDB("postgres", w.DB())))
	create := func(name string) *ent.CategoryCreate {
		return client.Category.Create().SetName(name).SetToken("").SetAttrs(map[string]any{})
	}
	kitchen, garden := create("kitchen").SaveX(ctx), create("garden").SaveX(ctx)
	w.WatchAll()
	must(0, w.Install(ctx))
	must(0, w.Start(ctx))

	loads := 0
	trees := must(cache.Define(c, cache.Spec[int, string]{
		Name: "tree", TTL: time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			loads++
			root := client.Category.Query().Where(category.ID(id)).WithChildren().OnlyX(ctx)
			shown := root.Name
			for _, child := range root.Edges.Children {
				shown += " " + child.Name
			}
			return shown, nil
		},
	}))
	want := func(shown string, wantLoads int) {
		t.Helper()
		if got := must(trees.Get(ctx, kitchen.ID)); got != shown || loads != wantLoads {
			t.Errorf("got %q after %d loads; want %q after %d", got, loads, shown, wantLoads)
		}
	}
	want("kitchen", 1)
	pots := create("pots").SetParent(garden).SaveX(ctx)
	want("kitchen", 1)
	pots.Update().SetParent(kitchen).ExecX(ctx)
	want("kitchen pots", 2)
	pots.Update().SetName("pans").ExecX(ctx)
	want("kitchen pans", 3)
	garden.Update().SetName("yard").ExecX(ctx)
	want("kitchen pans", 3)
	client.Category.DeleteOne(pots).ExecX(ctx)
	want("kitchen", 4)
}
