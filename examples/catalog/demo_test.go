package main

import (
	"database/sql"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

const wantReads = `A miss {915 Kettle 2900}
B miss {916 Pan 4500}
B L2 hit {915 Kettle 2900}
B L1 hit {915 Kettle 2900}
B miss {915 Wasserkocher 2900}
B miss {915 Kettle 2500}
B miss {915 Wasserkocher 2500}
B miss {kitchen [{915 Kettle 2500} {916 Pan 4500}]}
B L1 hit {kitchen [{915 Kettle 2500} {916 Pan 4500}]}
B miss {kitchen [{915 Kettle 2500} {916 Pan 3900}]}
A L2 hit {916 Pan 3900}
A miss {916 Skillet 3900}
B miss {kitchen [{915 Kettle 2500} {916 Skillet 3900} {918 Whisk 700}]}
B miss {917 Parasol 4000}
B miss {917 Parasol 5000}
A bypass {915 Kettle 1900}
B L1 hit {915 Kettle 2500}
B miss {915 Kettle 1900}
B miss {915 Lamp 1900}
B miss {915 Kettle 1900}
B L1 hit {915 Lamp 1900}
C miss {915 Kettle 1900 EUR}
B L1 hit {915 Kettle 1900}
C miss {915 Kettle 2100 EUR}
B miss {915 Kettle 2100}
`

var readLine = regexp.MustCompile(`(?m)^  (\w)  (.+?) +catalog-demo:\S+ +(.+)$`)

var reports = regexp.MustCompile(`(?s)sql.Open +Parasol .*sqlcache.Open +Parasol .*sqlcache.Open +Kettle `)

func checkDemo(t *testing.T, opts options) {
	var out, reads strings.Builder
	must(t, run(t.Context(), opts, &out))
	for _, match := range readLine.FindAllStringSubmatch(out.String(), -1) {
		reads.WriteString(strings.Join(match[1:], " ") + "\n")
	}
	if reads.String() != wantReads {
		t.Errorf("the demo printed:\n%s\nwant these reads:\n%s", out.String(), wantReads)
	}
	if !reports.MatchString(out.String()) {
		t.Errorf("the demo's reports are wrong:\n%s", out.String())
	}
}

func TestDemo(t *testing.T) { checkDemo(t, options{}) }

func TestDemoTwiceOnOneRedis(t *testing.T) {
	opts := options{redisURL: testserver.Redis(t).URL()}
	checkDemo(t, opts)
	checkDemo(t, opts)
}

func TestDemoOnPostgres(t *testing.T) {
	server := testserver.Postgres(t)
	checkDemo(t, options{databaseURL: server.URL()})

	db, err := sql.Open("pgx", server.URL())
	must(t, err)
	defer db.Close()
	var left int
	must(t, db.QueryRow("SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')").Scan(&left))
	if left > 0 {
		t.Errorf("the demo left %d tables", left)
	}
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string]options{
		"check REDIS_URL":     {redisURL: "redis://" + testserver.FreeAddr(t)},
		"check DATABASE_URL":  {databaseURL: "postgres://" + testserver.FreeAddr(t)},
		"DATABASE_URL is not": {databaseURL: "mysql://root@/shop"},
		"-db needs":           {dbPath: "catalog.db"},
		"database":            {dbPath: t.TempDir(), httpAddr: "127.0.0.1:0"},
		"-listen:":            {httpAddr: "no port"},
		"-grpc:":              {httpAddr: "127.0.0.1:0", grpcAddr: "no port"},
	} {
		if err := run(t.Context(), opts, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", opts, err, want)
		}
	}
}
