package main_test

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/internal/redisconn"
	"github.com/lamina/lamina/internal/testserver"
)

type keyUsage struct{ Keys, Bytes int64 }

type auditRow struct {
	Service, Kind, Entity, Version, Name string
	Keys, Values                         int64
	Orphaned                             keyUsage
}

type auditResult struct {
	Partial                                     bool
	Total, Entries, Orphaned, Foreign, Overlong keyUsage
	NoTTL                                       keyUsage `json:"no_ttl"`
	Services, Groups, Dimensions                []auditRow
	Prefixes                                    []auditRow `json:"foreign_prefixes"`
	HashTags                                    []auditRow `json:"hash_tags"`
}

// lodgers are other programs' keys under the shop's prefix. The last two resemble lamina's.
var lodgers = []string{"shop:session:1", "shop:product:v1-beta:groups:7", "shop:lease:leader"}

// stock fills Redis with two services and some strangers, and returns the shop's first version.
//
// The shop has 30 products of version 1, of which the 10 of tenant 0 are orphaned, and 5 of version 10.
func stock(lamina tool, nodes []*testserver.RedisServer) (version string) {
	spec := cache.Spec[int, int64]{Name: "product", Version: 1, Scope: dimList{tenantDim}, Vary: dimList{localeDim}}
	c := lamina.service("shop")
	old := defineRevisions(lamina, c, spec)
	for i := range 30 {
		version = strings.Split(storedKey(lamina.tenant(strconv.Itoa(i%3)), lamina, old.Entity, i), ":")[2]
	}
	lamina.must(c.InvalidateScope(lamina.Context(), tenantDim, "0"))
	defineRevisions(lamina, lamina.service("shop2"), spec).get(lamina.tenant("0"), 1)
	spec.Version = 10
	current := defineRevisions(lamina, lamina.service("shop"), spec)
	for i := range 5 {
		current.get(localeDim.With(lamina.tenant("1"), "l"+strconv.Itoa(i)), 1)
	}
	for _, key := range append([]string{"cart:{7}:a", "cart:{7}:b", "cart:{8}:a", "\x1b[2J\xff:{\u009b}", strings.Repeat("k", 300)}, lodgers...) {
		onOwner(lamina, nodes, "SET", key, "x", "EX", "3600")
	}
	onOwner(lamina, nodes, "LPUSH", "jobs", "x")
	return version
}

func allKeys(nodes []*testserver.RedisServer) (keys []string) {
	for _, node := range nodes {
		keys = append(keys, node.Do("KEYS", "*").Strings()...)
	}
	slices.Sort(keys)
	return keys
}

func auditCountsWhatIsThere(lamina tool, nodes []*testserver.RedisServer) {
	version := stock(lamina, nodes)
	var total keyUsage
	for _, node := range nodes {
		for _, key := range node.Do("KEYS", "*").Strings() {
			total = keyUsage{total.Keys + 1, total.Bytes + node.Do("MEMORY", "USAGE", key).Int}
		}
	}
	for _, node := range nodes { // all that the manual says an audit needs
		node.Do("ACL", "SETUSER", "auditor", "on", ">pw", "~*", "+scan", "+memory|usage", "+pttl", "+get", "+cluster|slots")
	}
	lamina.url = "redis://auditor:pw@" + nodes[0].Addr()

	r := toolJSON[auditResult](lamina, "audit")
	got := []int64{r.Entries.Keys, r.Orphaned.Keys, r.Foreign.Keys, r.NoTTL.Keys, r.Overlong.Keys}
	if want := []int64{36, 10, 8, 1, 1}; r.Partial || r.Total != total || !slices.Equal(got, want) {
		lamina.Errorf("got %v in all and %v; want %v and %v", r.Total, got, total, want)
	}
	want := func(rows []auditRow, row auditRow) {
		lamina.Helper()
		if !slices.Contains(rows, row) {
			lamina.Errorf("want %+v in %+v", row, rows)
		}
	}
	want(r.Groups, auditRow{Service: "shop", Kind: "entry", Entity: "product", Version: version, Keys: 30, Orphaned: r.Orphaned})
	want(r.Groups, auditRow{Service: "shop", Kind: "gen:record", Entity: "product", Keys: 30})
	want(r.Dimensions[:1], auditRow{Service: "shop", Entity: "product", Name: "locale", Values: 6})
	want(r.HashTags[:1], auditRow{Name: "7", Keys: 2})
	want(r.Prefixes, auditRow{Name: "cart:", Keys: 3})
	want(r.Prefixes, auditRow{Name: "", Keys: 2})
	lamina.has(lamina.ok("audit"), "orphaned 10 keys", "shop:product:"+version+" 30", "█", "jobs", `"\x1b[2J\xff:" 1`, "locale shop:product 6")

	if r := toolJSON[auditResult](lamina, "audit", "--service", "shop"); len(r.Services) != 1 || r.Entries.Keys != 35 || r.Foreign.Keys != 2 {
		lamina.Errorf("the audit of one service is %+v", r)
	}
}

func TestAuditMarksAPartialResult(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Do("DEBUG", "POPULATE", "20000")
	lamina := tool{t, server.URL()}

	stdout, stderr := lamina.finish(lamina.start("audit", patient, "--limit=700"), 1)
	lamina.has(stdout+stderr, "PARTIAL", "total 700 keys", "raise --limit")

	// during starts a slow audit, and returns once it is past its first page.
	during := func() *toolRun {
		server.Do("CONFIG", "RESETSTAT")
		run := lamina.start("audit", patient, "--rate=100", "--json")
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if stats := server.Do("INFO", "commandstats").Text; strings.Contains(stats, "cmdstat_scan:") && !strings.Contains(stats, "cmdstat_scan:calls=1,") {
				break
			}
		}
		return run
	}
	ends := func(run *toolRun, code int, cause string) {
		stdout, stderr := lamina.finish(run, code)
		lamina.has(stderr, "partial", cause)
		if r := decodeOutput[auditResult](lamina, stdout); !r.Partial || r.Total.Keys == 0 || r.Total.Keys >= 20000 {
			t.Errorf("want a partial result, got %s", stdout)
		}
	}
	if runtime.GOOS != "windows" { // which cannot send an interrupt
		run := during()
		lamina.must(run.Process.Signal(os.Interrupt))
		ends(run, 130, "interrupted")
	}
	run := during()
	server.Stop()
	ends(run, 1, server.Addr())
}

func evictDeletesOnlyWhatItNames(lamina tool, nodes []*testserver.RedisServer) {
	version := stock(lamina, nodes)
	left := allKeys(nodes)
	evicts := func(gone func(string) bool, want string, args ...string) {
		lamina.Helper()
		lamina.has(lamina.ok(append([]string{"evict", "--service", "shop"}, args...)...), want)
		if left = slices.DeleteFunc(left, gone); !slices.Equal(allKeys(nodes), left) {
			lamina.Fatalf("after evict %q, got %q, want %q", args, allKeys(nodes), left)
		}
	}
	none := func(string) bool { return false }
	under := func(prefix string) func(string) bool {
		return func(key string) bool { return strings.HasPrefix(key, prefix) && !slices.Contains(lodgers, key) }
	}
	evicts(none, "Nothing was deleted")
	evicts(none, "Would delete 30 keys", "--entity", "product", "--version", "1")
	evicts(none, "Found no lamina key", "--entity", "product", "--version", version[:len(version)-1], "--yes")
	evicts(under("shop:product:v1-"), "Deleted 30 keys", "--entity", "product", "--version", strings.ToUpper(version), "--yes")

	type result struct {
		Deleted bool
		Keys    int
	}
	if got, want := toolJSON[result](lamina, "evict", "--service", "shop"), len(left)-len(slices.DeleteFunc(slices.Clone(left), under("shop:"))); got != (result{false, want}) {
		lamina.Errorf("got %+v, want %d keys counted", got, want)
	}
	evicts(under("shop:"), "not lamina's: 3 keys", "--yes")
}

func TestAuditWarnsOfABadPolicyAndAFullTable(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--tracking-table-max-keys", "50")
	lamina := tool{t, server.URL()}
	wantKinds := func(want ...string) {
		t.Helper()
		var got []string
		for _, warning := range toolJSON[struct{ Warnings []struct{ Kind string } }](lamina, "audit").Warnings {
			got = append(got, warning.Kind)
		}
		if !slices.Equal(got, want) {
			t.Errorf("warnings of %q, want %q", got, want)
		}
	}
	lamina.has(lamina.ok("audit"), "WARNING: "+server.Addr()+": maxmemory is not set")
	server.Do("CONFIG", "SET", "maxmemory", "64mb")
	lamina.has(lamina.ok("audit"), "maxmemory-policy is noeviction", "use allkeys-lru")
	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
	wantKinds("eviction-policy")
	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	wantKinds()

	byKey := tool{t, server.URL() + "?tracking=keys"}
	products := defineRevisions(byKey, byKey.service("shop"), cache.Spec[int, int64]{Name: "product"})
	for id := range 100 {
		products.get(t.Context(), id)
	}
	wantKinds("tracking-table")
}

func TestLookingSendsNoWrite(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina := tool{t, server.URL()}
	products := defineRevisions(lamina, lamina.service("shop"), cache.Spec[int, int64]{Name: "product"})
	key := storedKey(t.Context(), lamina, products.Entity, 1)
	// As in a failover, the server holds back whatever it counts as a write, GETEX included.
	server.Do("CLIENT", "PAUSE", "600000", "WRITE")
	defer server.Do("CLIENT", "UNPAUSE")
	lamina.explains(key, "valid")
	lamina.has(lamina.ok("audit"), "entries 1 key")
	lamina.has(lamina.ok("evict", "--service", "shop"), "Would delete")
}

// A slot that moves to a primary whose scan is over causes no redirect.
func scansNoticeAMovedSlot(lamina tool, cluster *testserver.RedisCluster) {
	const key = "shop:gen:all"
	onOwner(lamina, cluster.Nodes, "SET", key, "1")
	slot := cluster.Slot(key)
	from := cluster.Owner(slot)
	to := (from + 1) % len(cluster.Nodes)
	config, err := redisconn.Parse(lamina.url, nil)
	lamina.must(err)
	var servers []scan.Server
	for _, i := range []int{to, from} {
		conn, err := config.Dial(lamina.Context(), cluster.Nodes[i].Addr(), redisconn.Plain, nil)
		lamina.must(err)
		defer conn.Close()
		servers = append(servers, scan.Redis{Conn: conn, Timeout: time.Minute})
	}
	opts := scan.Options{Limit: 1, Progress: func(int) { cluster.MoveSlot(slot, to) }} // after the first page
	err = scan.Walk(lamina.Context(), servers, opts, func(scan.Server, []scan.Key) error { return errors.New("the key was met") })
	if !errors.Is(err, scan.ErrMoved) {
		lamina.Errorf("a walk that missed a key returned %v", err)
	}
}

func scansNoticeAMovingSlot(lamina tool, cluster *testserver.RedisCluster) {
	const key = "shop:gen:all"
	onOwner(lamina, cluster.Nodes, "SET", key, "1")
	slot := cluster.Slot(key)
	finish := cluster.BeginMove(slot, (cluster.Owner(slot)+1)%len(cluster.Nodes))
	stdout, stderr := lamina.finish(lamina.start("evict", patient, "--service", "shop", "--yes"), 1)
	lamina.has(stdout+stderr, "PARTIAL", "slots moved")
	finish()
	lamina.has(lamina.ok("evict", "--service", "shop", "--yes"), "Deleted 1 key")
}
