package databases

import (
	"context"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

func TestTakingOverFromTheRelease(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.installRelease()
		d.exec("INSERT INTO issues VALUES (1, 42, 'a')")
		in := d.plainInstance()
		rows := in.Rows("issues", "org_id", "title")
		in.Rows("issues")
		wantError(t, in.Start(t.Context()), "Install")
		const oldTriggers = "SELECT count(*) FROM pg_trigger WHERE tgenabled = 'A' AND tgrelid = 'issues'::regclass AND tgfoid IN " +
			"(SELECT oid FROM pg_proc WHERE proname LIKE 'lamina%' AND prosrc NOT LIKE '-- lamina%')"
		if d.dialect == sqlwatch.Postgres {
			d.exec("INSERT INTO lamina_app_relays VALUES ('OLD', 'infinity')")
		}

		must(t, in.Install(t.Context()))
		d.exec("UPDATE issues SET title = 'b'")
		if got := d.text("SELECT count(row_values) || ' of ' || count(*) FROM " + outbox); got != "2 of 3" {
			t.Errorf("%s outbox rows are of the release; want its two from before, and one new", got)
		}
		if d.dialect == sqlwatch.Postgres {
			if n := d.text(oldTriggers); n != "3" {
				t.Errorf("a watcher of the release finds %s of its 3 triggers", n)
			}
			d.exec("DELETE FROM lamina_app_relays")
			must(t, in.Install(t.Context()))
			if n := d.text(oldTriggers); n != "0" || d.text("SELECT to_regclass('lamina_app_mark') IS NULL") != "true" {
				t.Errorf("%s of that release's triggers, or its tables, outlive its last watcher", n)
			}
		}
		must(t, in.Start(t.Context()))
		d.awaitEmptyOutbox()

		// Nothing says which database the entries of that release came from, or whether their tags are keyed.
		old, err := cache.New(cache.Config{Service: "app", Backend: d.store.Open()})
		must(t, err)
		defer old.Close()
		for i, c := range []*cache.Cache{old, in.cache} {
			page, err := cache.Define(c, cache.Spec[string, int]{Name: "page", TTL: time.Hour})
			must(t, err)
			got, err := page.GetOrLoad(t.Context(), "/", func(ctx context.Context) (int, error) {
				cache.Tag(ctx, rows.Tags(42, "b")[:2]...)
				return i, nil
			})
			if got != i || err != nil {
				t.Errorf("build %d got the page of build %d, %v", i, got, err)
			}
		}
	})
}

func TestAKeyedBuildTurnsTheReleasesTriggersOff(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.installRelease()
	d.exec("INSERT INTO lamina_app_relays VALUES ('OLD', 'infinity')")
	in := d.instance(cache.Config{Encryption: keyed(2)}, sqlwatch.Options{})
	in.Rows("issues", "org_id", "title")
	must(t, in.Install(t.Context()))
	if got := d.text("SELECT tgenabled::text FROM pg_trigger WHERE tgrelid = 'issues'::regclass ORDER BY 1"); got != "A A D D D" {
		t.Errorf("the triggers are %s; a watcher of the release would wait for tags that nobody invalidates", got)
	}
}
