package track

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A silentConn has no settings, cannot plan, and says that no transaction is open.
type silentConn struct{}

func (silentConn) Exec(context.Context, string) error { return nil }

func (silentConn) Query(context.Context, string, ...any) ([][]string, error) { return nil, nil }

type sqlState string

func (s sqlState) Error() string    { return string(s) }
func (s sqlState) SQLState() string { return string(s) }

// In a script, a statement that starts with "!" must be followed by a catch-up, and one with "!!" by one that
// checks the schema. It changes one row and succeeds, unless it ends in a comment that says otherwise.
func TestWhenToCatchUp(t *testing.T) {
	endings := map[string]error{"rejected": sqlState("23505"), "shutdown": sqlState("57P01"), "lost": errors.New("EOF")}
	for dialect, scripts := range map[*Dialect][]string{
		Postgres: {
			"select * from t for update | show timezone | set x = 1 | listen a | reset all",
			"!insert into t (a) values (1) | insert into t (a) values (1) on conflict (a) do nothing -- none",
			"delete from t -- rejected | !delete from t -- shutdown | !delete from t -- lost",
			"!delete from t where archive(id) -- none | !copy t from stdin -- none | !!truncate t -- none | !call p()",
			"update t set seen = 1 | !update t set seen = 1, a = 2 | !update triggered set seen = 1",
			"set search_path = other | !update t set seen = 1",
			"begin | select 1 | delete from t -- none | commit",
			"begin | delete from t | rollback",
			"start transaction | delete from t | savepoint a | rollback to a | release a | !end",
			"begin | delete from t | !commit -- lost",
			"begin | delete from t | !commit and chain | delete from t | !commit and no chain | !delete from t",
			"begin | delete from t | prepare transaction 'a' | !commit prepared 'a'",
			"begin | delete from t; delete from t | !commit",
			"begin | !delete from t; commit; select 1 | !delete from t",
			"!!alter table t add b int | !delete from t | begin | drop view v | !!commit",
			"select set_config('a.b', 'c', true) | begin | select audit() | !commit",
		},
		SQLite: {
			"savepoint a | savepoint b | savepoint a | delete from t | release a | release b | !release A",
			"begin | delete from t | !delete from t -- lost | !delete from t",
			"pragma foreign_keys = on | !replace into t values (1)",
		},
	} {
		for _, script := range scripts {
			var marks string
			known := &catalog.Catalog{Tables: map[catalog.Name]*catalog.Table{
				{Schema: "public", Table: "t"}:         {Silent: []string{"seen"}},
				{Schema: "public", Table: "triggered"}: {Busy: []string{"seen"}},
			}}
			s := New(Config{
				Core:  new(instance.Core),
				Wrote: func(metrics.Update) {}, Log: slog.Default(), Dialect: dialect, Catalog: func() *catalog.Catalog { return known }, PeekCatalog: func() *catalog.Catalog { return known },
				CatchUp: func(_ context.Context, schema bool) { marks += map[bool]string{false: "!", true: "!!"}[schema] },
			}).NewSession(t.Context(), silentConn{})
			for step := range strings.SplitSeq(script, " | ") {
				text := strings.TrimLeft(step, "!")
				_, ending, _ := strings.Cut(text, "-- ")
				marks = ""
				st, _ := s.Before(t.Context(), text, nil)
				s.After(t.Context(), &st, map[bool]int64{false: 1}[ending == "none"], endings[ending])
				if marks+text != step {
					t.Errorf("in %q: got %q", script, marks+text)
				}
			}
		}
	}
}

func TestSettingsThatAreReadFromTheText(t *testing.T) {
	for text, want := range map[string]string{
		`SET LOCAL ROLE reader`:                          "role local",
		`/* a */ set session "App".Tenant to 'a';`:       "app.tenant",
		`SET TIME ZONE 'UTC'`:                            "timezone",
		`SELECT set_config($1, $2::text, true)`:          "a.b local",
		`SELECT pg_catalog.set_config('a.c', '', false)`: "a.c",

		`SET TIME ZONE LOCAL`:                          "",
		`SET search_path TO DEFAULT`:                   "",
		`SET SESSION AUTHORIZATION reader`:             "",
		`SET a.`:                                       "",
		`SET`:                                          "",
		`SELECT set_config('a.b', $3, true)`:           "",
		`SELECT set_config('a.b', $9, true)`:           "",
		`SELECT set_config('a.b', 'c', true) FROM t`:   "",
		`SELECT set_config('a.b', secret(), true)`:     "",
		`SELECT set_config('a.b', 'c', true), purge()`: "",
	} {
		var got string
		for _, set := range bind(readShape(text, sqltext.Postgres).sets, []any{"A.b", 7, nil}) {
			got += set.name + map[bool]string{true: " local"}[set.local]
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestStartClearsTheRefusalsBeforeIt(t *testing.T) {
	var known *catalog.Catalog
	tracker := New(Config{
		Core: new(instance.Core),
		Log:  slog.New(slog.DiscardHandler), Dialect: Postgres, Catalog: func() *catalog.Catalog { return known },
	})
	tracker.journal.refused("SELECT a FROM early", "user", notStarted)
	tracker.journal.refused("VACUUM", "user", noQuery)
	if n := len(tracker.Statements()); n != 2 {
		t.Errorf("before Start it lists %d statements, want 2", n)
	}
	known = new(catalog.Catalog)
	if got := tracker.Statements(); len(got) != 1 || got[0].SQL != "VACUUM" {
		t.Errorf("after Start it lists %v, want only VACUUM", got)
	}
}

func TestTheJournalIsBounded(t *testing.T) {
	var log strings.Builder
	var j journal
	j.init(slog.New(slog.NewTextHandler(&log, nil)))
	for i := range 2 * maxRecords {
		j.refused("SELECT '"+strings.Repeat("secret", i)+"' -- secret", "user", noQuery)
	}
	if n := len(j.list()); n != maxRecords {
		t.Errorf("it holds %d statements, want %d", n, maxRecords)
	}
	if strings.Count(log.String(), "\n") != 1 || strings.Contains(log.String(), "secret") {
		t.Errorf("want one line, without literals:\n%.500s", &log)
	}
}
