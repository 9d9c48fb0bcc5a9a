package statuspage_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/statuspage"
)

func TestReportOfAnEntity(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		e := define(s, cache.Spec[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			if time.Sleep(20 * time.Millisecond); id == 2 {
				_, _ = tenant.Value(ctx)
			}
			return "the value", nil
		}})
		define(s, cache.Spec[int, string]{Name: "idle"})
		noErr(t, s.SetMode("idle", cache.ModeShadow))
		read(t.Context(), t, e, 1, 7)
		read(t.Context(), t, e, 2, 1)
		elapse(5 * time.Second)

		r := s.report()
		r.want("entities.idle.mode", "shadow")
		r.want("total.reads", 8)
		item := r.at("entities.item")
		item.want("mode", "on")
		item.want("sources.l1.count", 6)
		item.want("sources.loaded.count", 2)
		item.want("hit_ratio", 0.75)
		item.want("misses.absent.count", 2)
		item.want("not_stored.undeclared_dimension.count", 1)
		item.wantBetween("load_p50_seconds", 0.010, 0.025)
		item.want("l1_entries", 1)
		item.want("l1_share", 1)
		item.wantBetween("reads_plot.series.l1.values.first", 1.1, 1.3)
		wantText(t, s.html(), "75.0%", "its loader reads a dimension that its key lacks (the dimension tenant).")
		wantText(t, s.html("view", "entity", "entity", "item"), "75.0%", "undeclared dimension", "<polygon")
	})
}

func TestCountsAreOfTheLastMinutesOrSinceTheStart(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		e := define(s, cache.Spec[int, string]{})
		read(t.Context(), t, e, 1, 100)
		elapse(6 * time.Minute)
		read(t.Context(), t, e, 1, 3)

		s.report().want("total.reads", 3)
		s.report().wantBetween("history_seconds", 295, 305)
		s.report("since", " Start ").want("total.reads", 103)
	})
}

func TestADifferenceIsAProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type product struct{ Cents int64 }
		var cents atomic.Int64
		s := newSite(t, cache.Config{Verify: 1}, statuspage.Options{})
		e, err := cache.Define(s.Cache, cache.Spec[int, product]{Name: "product", TTL: time.Hour,
			Load: func(context.Context, int) (product, error) { return product{cents.Add(1)}, nil }})
		noErr(t, err)
		wantText(t, s.html(), "Nothing needs attention")
		for range 2 {
			_, err = e.Get(t.Context(), 1)
			noErr(t, err)
		}
		elapse(10 * time.Second)

		s.report().want("entities.product.verified.different", 1)
		wantText(t, s.html(), "product differed from its source once, last in field Cents")
	})
}

func TestHottestKeys(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		e, ctx := define(s, cache.Spec[int, string]{Scope: dims(tenant)}), tenant.With(t.Context(), "a b")
		for range 300 { // for 30 s, 2,000 reads a second of one key among as many of others
			for id := range 200 {
				read(ctx, t, e, id, 1)
				read(ctx, t, e, 915, 1)
				time.Sleep(500 * time.Microsecond) // hits are sampled by the clock, so those of one instant would be all or none
			}
		}
		hottest := s.report().at("hot_keys.first")
		hottest.want("id", "915")
		hottest.want("dimensions", "tenant=a b")
		hottest.wantBetween("reads_per_second", 1000, 3000)

		link, _ := hottest.at("explain").root.(string)
		wantText(t, s.follow(link), `class="pill valid"`)
		wantText(t, s.follow(strings.Replace(link, "hot=", "hot=gone", 1)), `class="pill valid"`)
	})
}

func TestAQuietEntityKeepsItsHottestKey(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		read(t.Context(), t, define(s, spec{Name: "quiet"}), 7, 1)
		busy := define(s, spec{})
		for id := range 400 {
			read(t.Context(), t, busy, id, 3)
		}
		s.report("view", "entity", "entity", "quiet").want("hot_keys.first.id", "7")
	})
}

func TestEveryHotKeyLeadsToItsEntry(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	long := strings.Repeat("long ", 30) + "id"
	read(t.Context(), t, define(s, cache.Spec[string, string]{Name: "long"}), long, 3)
	read(t.Context(), t, define(s, cache.Spec[cache.Query[[]int], string]{Name: "query"}), cache.QueryOf([]int{1}), 3)
	read(t.Context(), t, define(s, cache.Spec[struct{}, string]{Name: "single"}), struct{}{}, 3)
	s.report("view", "entity", "entity", "long").want("hot_keys.first.id", long)
	for _, name := range []string{"long", "query", "single"} {
		link, _ := s.report("view", "entity", "entity", name).at("hot_keys.first.explain").root.(string)
		wantText(t, s.follow(link), `class="pill valid"`)
	}
	wantText(t, s.follow("?view=explain&entity=query&hot=gone"), "no longer among the hottest")
}

func TestWatchers(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		_, err := instance.Of(s.Cache).Metrics.AddWatcher("shop", func() metrics.Watcher {
			return metrics.Watcher{Lag: 12 * time.Second, Backlog: 3, Err: errors.New("a trigger is missing")}
		})
		noErr(t, err)
		s.report().want("watchers.shop.lag_seconds", 12)
		s.report().want("watchers.shop.backlog", 3)
		wantText(t, s.html(), "<b>12 s</b> behind", "a trigger is missing", "The watcher shop is failing", "The watcher shop is 12s behind")
	})
}

func TestNewNeedsAnOpenCache(t *testing.T) {
	if _, err := statuspage.New(nil, statuspage.Options{}); err == nil {
		t.Error("New took a nil Cache")
	}
	s := newSite(t, cache.Config{}, statuspage.Options{})
	define(s, cache.Spec[int, string]{})
	noErr(t, s.Close())
	if _, err := statuspage.New(s.Cache, statuspage.Options{}); !errors.Is(err, cache.ErrClosed) {
		t.Errorf("New on a closed cache: %v", err)
	}
	s.report().want("entities.item.reads", 0)
	s.json(http.MethodGet, "view", "explain", "entity", "item").wantError(http.StatusServiceUnavailable, "closed")
}
