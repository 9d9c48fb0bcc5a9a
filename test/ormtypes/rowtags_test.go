package ormtypes_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

func TestRowTagsSendNoHiddenID(t *testing.T) {
	const email = "sesame@example.com"
	ctx, server := t.Context(), testserver.Redis(t)
	db := must(sql.Open("pgx", testserver.Postgres(t).URL()))
	defer db.Close()
	must(db.ExecContext(ctx, "CREATE TABLE users (email text PRIMARY KEY, name text); INSERT INTO users VALUES ('"+email+"', 'sesame 1')"))

	monitor := server.Monitor()
	c := cachetest.New(t, cache.Config{
		Backend:    must(redis.Open(server.URL(), nil)),
		Encryption: &cache.Encryption{Keys: [][]byte{bytes.Repeat([]byte{1}, 32)}, IDKey: bytes.Repeat([]byte{2}, 32)},
	})
	w := must(sqlwatch.New(c, db, sqlwatch.Options{Dialect: sqlwatch.Postgres}))
	defer w.Close()
	byEmail := w.Rows("users", "email")
	names := must(cache.Define(c, cache.Spec[string, string]{
		Name: "name", TTL: time.Hour, HideIDs: true,
		Tags: func(_ context.Context, email string) []string { return byEmail.Tags(email) },
		Load: func(ctx context.Context, email string) (name string, err error) {
			err = db.QueryRowContext(ctx, "SELECT name FROM users WHERE email = $1", email).Scan(&name)
			return name, err
		},
	}))
	check(t, w.Install(ctx))
	check(t, w.Start(ctx))

	before := must(names.Get(ctx, email))
	must(db.ExecContext(ctx, "UPDATE users SET name = 'sesame 2'"))
	check(t, w.Sync(ctx))
	if after := must(names.Get(ctx, email)); before != "sesame 1" || after != "sesame 2" {
		t.Errorf("got %q and then %q", before, after)
	}
	if sent := fmt.Sprint(monitor.Commands()); strings.Contains(sent, "sesame") || !strings.Contains(sent, "DEL test:gen:tag:sql/users/email/") {
		t.Errorf("Redis was sent %q", sent)
	}
}
