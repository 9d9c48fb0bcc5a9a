package main_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

// drops checks that the tool's arguments make a running instance load id again.
func (r *revisions[K]) drops(ctx context.Context, id K, args ...string) string {
	r.t.Helper()
	before := r.get(ctx, id)
	if r.get(ctx, id) != before {
		r.t.Fatalf("%v is not cached", id)
	}
	output := r.t.ok(append([]string{"invalidate", "--service", "shop"}, args...)...)
	r.t.has(output, "shop: invalidated")
	for deadline := time.Now().Add(time.Minute); r.get(ctx, id) == before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("%v is still served after invalidate %q", id, args)
		}
	}
	return output
}

func invalidateReachesARunningService(lamina tool, _ []*testserver.RedisServer) {
	c, ctx := lamina.service("shop"), lamina.tenant("42")
	products := defineRevisions(lamina, c, cache.Spec[int, int64]{Name: "product", Scope: dimList{tenantDim}, Vary: dimList{localeDim}}, "summer sale")
	products.drops(ctx, 915, "all")
	products.drops(ctx, 915, "Entity", " product ")
	products.drops(ctx, 915, "tag", "winter", "summer sale")

	neighbour := products.get(lamina.tenant("43"), 915)
	products.drops(ctx, 915, "scope", "tenant=42")
	sibling := products.get(ctx, 916)
	products.drops(localeDim.With(ctx, "de"), 915, "record", "product", "915", "--scope", "tenant=42")
	products.drops(ctx, -7, "record", "product", "--scope", "tenant=42", "--", "-7")
	if products.get(ctx, 916) != sibling || products.get(lamina.tenant("43"), 915) != neighbour {
		lamina.Error("an invalidation dropped more than it named")
	}
}

func TestInvalidateNamesRecordsAsTheLibraryDoes(t *testing.T) {
	t.Parallel()
	lamina := tool{t, testserver.Redis(t).URL()}
	c, ctx, long := lamina.service("shop"), t.Context(), strings.Repeat("é", 40)

	pages := defineRevisions(lamina, c, cache.Spec[string, int64]{Name: "page"})
	for _, id := range []string{"", "a:b c", "a,b", "100%", "%41", "#1", "{x}*", "\x1b[2J\n", long} {
		pages.drops(ctx, id, "record", "page", id)
	}
	pages.drops(ctx, "\x00\xff", "record", "page", "--escaped", "%00%ff")
	key := storedKey(ctx, lamina, pages.Entity, long)
	pages.drops(ctx, long, "record", "page", "--escaped", key[strings.LastIndex(key, ":")+1:])

	type stockID struct {
		Depot string
		SKU   int
	}
	stock := defineRevisions(lamina, c, cache.Spec[stockID, int64]{Name: "stock"})
	stock.drops(ctx, stockID{"new york", 1}, "record", "stock", "new york,1")
	stock.drops(ctx, stockID{long, 1}, "record", "stock", long+",1")
	stock.drops(ctx, stockID{"a,b", 1}, "record", "stock", "--escaped", "a%2Cb,1")

	const uuid = "ab000000-0000-0000-0000-000000000001"
	pages.drops(ctx, uuid, "record", "page", uuid)
	pages.drops(ctx, strings.ToUpper(uuid), "record", "page", strings.ToUpper(uuid))
	orders := defineRevisions(lamina, c, cache.Spec[[16]byte, int64]{Name: "order"})
	orders.drops(ctx, [16]byte{0: 0xab, 15: 1}, "record", "order", strings.ToUpper(uuid))

	defineRevisions(lamina, c, cache.Spec[struct{}, int64]{Name: "settings"}).drops(ctx, struct{}{}, "record", "settings", "")

	wide, args, scope := ctx, []string{"record", "wide", "1"}, dimList{}
	for _, name := range []string{"e", "d", "c", "b", "a"} { // too much for one key
		d, value := keyspace.NewDimension(name, nil), strings.Repeat(name, 60)
		wide, args, scope = d.With(wide, value), append(args, "--scope", name+"="+value), append(scope, d)
	}
	defineRevisions(lamina, c, cache.Spec[int, int64]{Name: "wide", Scope: scope}).drops(wide, 1, args...)
}

func TestInvalidateReachesSecretScopes(t *testing.T) {
	t.Parallel()
	lamina := tool{t, testserver.Redis(t).URL()}
	carts := defineRevisions(lamina, lamina.service("shop"), cache.Spec[int, int64]{Name: "cart", Scope: dimList{tenantDim, userDim}})
	ctx := userDim.With(lamina.tenant("a=b,c"), "hunter2")
	output := carts.drops(ctx, 1, "scope", "user=hunter2") +
		carts.drops(ctx, 1, "record", "cart", "1", "--scope", "user=hunter2", "--scope", "tenant=a=b,c")
	if strings.Contains(output, "hunter2") {
		t.Errorf("the output shows a secret: %s", output)
	}
}

func TestInvalidateSaysWhatMatchedNothing(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina := tool{t, server.URL()}
	defineRevisions(lamina, lamina.service("shop"), cache.Spec[int, int64]{Name: "product"}, "sale").get(t.Context(), 1)
	lamina.has(lamina.ok("invalidate", "--service", "shop", "entity", "prodcut"), "entity prodcut matched no generation")
	lamina.has(lamina.ok("invalidate", "--service", "shop", "record", "product", "1", "--scope", "a=b"), "matched no generation", "each of the entity's scopes")
	lamina.has(lamina.ok("invalidate", "--service", "shop", "record", "web", "https://example.com/a"), "use the status page")
	stdout, _ := lamina.finish(lamina.start("--json", "--service", "shop", "invalidate", patient, "entity", "none"), 0)
	lamina.has(stdout, `"matched":false`)

	type outcome struct {
		Target  string
		Matched bool
	}
	monitor := server.Monitor()
	got := toolJSON[struct{ Targets []outcome }](lamina, "invalidate", "--service", "shop", "tag", "sale", "sael").Targets
	if want := []outcome{{"tag sale", true}, {"tag sael", false}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	deletes := slices.DeleteFunc(monitor.Commands(), func(c []string) bool { return c[0] != "DEL" && c[0] != "UNLINK" })
	if len(deletes) < 2 || deletes[0][1] != "shop:gen:tags" || deletes[1][1] != "shop:gen:tag:sale" {
		t.Errorf("gen:tags must go before the tag; got %q", deletes)
	}
}

func TestInvalidateFailsWithoutAnAcknowledgement(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Do("ACL", "SETUSER", "viewer", "on", ">pw", "~*", "+@all", "-@write")
	lamina := tool{t, "redis://viewer:pw@" + server.Addr()}
	lamina.has(lamina.fails(1, "invalidate", patient, "--service", "shop", "all"), "was not acknowledged", "NOPERM")

	server.Do("CLIENT", "PAUSE", "60000", "WRITE")
	lamina.url = server.URL()
	lamina.has(lamina.fails(1, "invalidate", "--timeout=300ms", "--service", "shop", "all"), "was not acknowledged")
}

func TestInvalidateWaitsForReplicasAndForAFailover(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	replica := testserver.ReplicaOf(t, primary.Addr())
	lamina := tool{t, primary.URL()}
	defineRevisions(lamina, lamina.service("shop"), cache.Spec[int, int64]{Name: "product"}).get(t.Context(), 1)
	for deadline := time.Now().Add(time.Minute); replica.Do("EXISTS", "shop:lease:primary0").Int == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the service's marker did not reach the replica")
		}
	}
	replica.CatchUp(primary)

	replica.Freeze()
	_, warning := lamina.finish(lamina.start("invalidate", patient, "--service", "shop", "entity", "product"), 0)
	lamina.has(warning, "replicas have not confirmed")
	replica.Thaw()

	replica.Do("REPLICAOF", "NO", "ONE")
	lamina.url = replica.URL()
	lamina.has(lamina.ok("invalidate", patient, "--service", "shop", "all"), "shop: invalidated")
}
