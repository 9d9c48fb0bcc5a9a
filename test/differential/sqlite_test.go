package differential

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

const sqliteSchema = `
CREATE TABLE Users (id INTEGER PRIMARY KEY, name TEXT, seen INTEGER, hour AS (seen / 3600));
CREATE INDEX by_name ON Users (name);
CREATE TABLE posts (id TEXT PRIMARY KEY, user_id INTEGER, body TEXT) WITHOUT ROWID;
CREATE TABLE unwatched (id INTEGER);
CREATE VIRTUAL TABLE boxes USING rtree (id, low, high);
CREATE VIEW authors AS SELECT name FROM users JOIN posts ON user_id = users.id;
CREATE VIEW visits AS SELECT seen AS at FROM users`

func TestSQLiteStatementsAreExplained(t *testing.T) {
	for seed := range uint64(2) {
		driver, source := openSQLite(t, seed)
		c, err := cache.New(cache.Config{Service: "app", Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		defer c.Close()
		w, err := sqlwatch.Open(c, driver, source, sqlwatch.Options{Busy: []string{"Users.seen"}})
		must(t, err)
		defer w.Close()
		_, err = w.DB().Exec(sqliteSchema)
		must(t, err)
		w.Watch("Users", "posts")
		must(t, w.Install(t.Context()))
		must(t, w.Start(t.Context()))

		for text, want := range map[string]string{
			`SELECT name FROM users WHERE name > ''`:                 "Users", // from the index alone
			`SELECT count(*), lower('A'), date('now') FROM [posts];`: "posts",
			`SELECT name FROM authors`:                               "Users, posts",
			`SELECT value FROM posts, json_each(body)`:               "posts",
		} {
			if got, err := w.Explain(t.Context(), text); err != nil || got.String() != want {
				t.Errorf("%s: %s\n got: %s, %v\nwant: %s", driver, text, got, err, want)
			}
		}
		for text, want := range map[string]string{
			`SELECT * FROM users`:                      "Users.seen, which is a Busy column",
			`SELECT at FROM Visits`:                    "Users.seen, which is a Busy column",
			`SELECT hour FROM users`:                   "Users.seen, which is a Busy column",
			`SELECT id FROM unwatched`:                 "unwatched, which is not watched",
			`SELECT name FROM sqlite_master`:           "it reads the schema, or a temporary or attached table",
			`SELECT low FROM boxes, json_each('[]')`:   "boxes, which is a virtual table",
			`SELECT * FROM pragma_table_info('posts')`: "pragma_table_info, which is a virtual table",
			`SELECT last_insert_rowid()`:               "what is not watched",
		} {
			if got, err := w.Explain(t.Context(), text); err != nil || !strings.HasSuffix(got.Refusal, want) {
				t.Errorf("%s: %s\n got: %s, %v\nwant: %s", driver, text, got, err, want)
			}
		}
	}
}
