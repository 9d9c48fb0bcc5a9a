package handle_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	lamina "github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/statuspage"
)

const (
	strayWarning    = "one that belongs to no load"
	unwatchedNotice = "made no query through the watcher's handle"
)

// worker returns a loader that has a goroutine which is older than its load read a name, without its context.
func worker(t *testing.T, db querier) func(context.Context) (string, error) {
	jobs := make(chan chan string)
	t.Cleanup(func() { close(jobs) })
	go func() {
		for answer := range jobs {
			answer <- must(text(context.Background(), db, nameOf, 1))
		}
	}()
	return func(context.Context) (string, error) {
		answer := make(chan string)
		jobs <- answer
		return <-answer, nil
	}
}

func TestAResultThatAWorkerMayHaveQueriedIsNotStored(t *testing.T) {
	in := newSite(t, "sqlite").start()
	direct, cached := in.probe(worker(t, in.db)), in.probe(worker(t, in.cached(sqlcache.Options{})))
	for _, name := range []string{"Ann", "Eve"} {
		must(in.db.Exec(`UPDATE users SET name = $1 WHERE id = 1`, name))
		for range 3 {
			direct.wantNotStored(name, strayWarning)
			cached.wantNotStored(name, strayWarning)
		}
	}
	wantEqual(t, "log lines", strings.Count(in.log.String(), strayWarning), 2)
}

func TestAnotherSourceIsStoredOnlyByALoadWithNoStrayQuery(t *testing.T) {
	in := newSite(t, "sqlite").start()
	otherRequest, busy := worker(t, in.db), true
	p := in.probe(func(ctx context.Context) (string, error) {
		if busy {
			must(otherRequest(ctx))
		}
		return "rate", nil
	})
	p.wantNotStored("rate", `add \"probe1\" to Config.UnwatchedEntities`)
	busy = false
	p.wantStored("rate")
	busy = true
	check(p.entity.Invalidate(t.Context(), 1))
	p.wantNotStored("rate", strayWarning)
}

func TestAQuietLoadDoesNotExcuseAWorkersQuery(t *testing.T) {
	const invalid, guest, ada = -1, 0, 1
	in := newSite(t, "sqlite").start()
	query := worker(t, in.db)
	users := must(cache.Define(in.cache, cache.Spec[int, string]{
		Name: "user", TTL: time.Hour, NotFoundTTL: time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			switch id {
			case invalid:
				return "", cache.ErrNotFound
			case guest:
				return "guest", nil
			}
			return query(ctx)
		},
	}))
	_, err := users.Get(t.Context(), invalid)
	wantEqual(t, "absent", errors.Is(err, cache.ErrNotFound), true)
	must(users.Get(t.Context(), guest))
	wantEqual(t, "the name", must(users.Get(t.Context(), ada)), "Ada")
	must(in.db.Exec(`UPDATE users SET name = 'Eve' WHERE id = 1`))
	wantEqual(t, "the new name", must(users.Get(t.Context(), ada)), "Eve")
}

func TestAbsencesErrorStatusesAndUnstoredResultsAreNotPointedOut(t *testing.T) {
	for _, busy := range []bool{false, true} {
		in := newSite(t, "sqlite").start()
		otherRequest := worker(t, in.db)
		traffic := func(ctx context.Context) {
			if busy {
				must(otherRequest(ctx))
			}
		}
		pages := must(httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour}))
		pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			traffic(r.Context())
			http.NotFound(w, r)
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/favicon.ico", nil))
		users := must(cache.Define(in.cache, cache.Spec[int, string]{
			Name: "user", TTL: time.Hour, NotFoundTTL: time.Hour,
			Validate: func(string) error { return errors.New("it is empty") },
		}))
		for id, result := range []error{nil, cache.ErrNotFound} {
			_, err := users.GetOrLoad(t.Context(), id, func(ctx context.Context) (string, error) {
				traffic(ctx)
				return "", result
			})
			wantEqual(t, "the loader's result", errors.Is(err, result), true)
		}
		wantEqual(t, "a word in the log", strings.Contains(in.log.String(), "UnwatchedEntities"), false)
	}
}

func TestCallersShareALoadBesideAStrayQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := must(cache.New(cache.Config{Service: "shop", Logger: slog.New(slog.DiscardHandler)}))
		defer func() { check(c.Close()) }()
		core := lamina.Of(c)
		core.UseHandle()
		var loads atomic.Int32
		rates := must(cache.Define(c, cache.Spec[int, int32]{
			Name: "rate", TTL: time.Hour, Load: func(context.Context, int) (int32, error) {
				core.NoteStrayRead()
				time.Sleep(time.Second)
				return loads.Add(1), nil
			},
		}))
		var callers sync.WaitGroup
		callers.Go(func() { wantEqual(t, "the first caller's load", must(rates.Get(t.Context(), 1)), 1) })
		synctest.Wait()
		for range 49 {
			callers.Go(func() { wantEqual(t, "a late joiner's load", must(rates.Get(t.Context(), 1)), 2) })
		}
		callers.Wait()
		wantEqual(t, "the next caller's load", must(rates.Get(t.Context(), 1)), 3)
	})
}

func TestALoadThroughAnotherHandleIsPointedOutOnce(t *testing.T) {
	for listed, want := range map[string]int{"other": 1, "probe1": 0} {
		in := newSite(t, "sqlite").start(func(s *setup) { s.UnwatchedEntities = []string{listed} })
		page := must(statuspage.New(in.cache, statuspage.Options{}))
		p := in.probe(func(ctx context.Context) (string, error) { return text(ctx, in.outside, nameOf, 1) })
		for range 2 {
			p.wantStored("Ada")
			check(p.entity.Invalidate(t.Context(), 1))
		}
		wantEqual(t, "log lines", strings.Count(in.log.String(), unwatchedNotice), want)
		report := httptest.NewRecorder()
		page.ServeHTTP(report, httptest.NewRequest(http.MethodGet, "http://localhost/?format=json", nil))
		wantEqual(t, "problems", strings.Count(report.Body.String(), "probe1 has loaded without a query"), want)
	}
}

func TestLoadsThatRestOnSomethingAreLeftAlone(t *testing.T) {
	in := newSite(t, "sqlite").start(func(s *setup) { s.UnwatchedEntities = []string{" probe1\n"} })
	otherRequest := worker(t, in.db)
	listed, name := in.probe(otherRequest), in.query(nameOf, 1)
	listed.wantStored("Ada")
	for _, restOn := range []func(context.Context){
		func(ctx context.Context) { must(text(ctx, in.db, `SELECT 1`)) },
		func(ctx context.Context) { must(name.entity.Get(ctx, 1)) },
		func(ctx context.Context) { cache.Tag(ctx, "names") },
	} {
		p := in.probe(func(ctx context.Context) (string, error) {
			restOn(ctx)
			return otherRequest(ctx)
		})
		p.want("Ada") // a tag that is named late may cost the first load
		p.wantStored("Ada")
	}
	tagged := must(cache.Define(in.cache, cache.Spec[int, string]{
		Name: "tagged", TTL: time.Hour, Tags: func(context.Context, int) []string { return []string{"names"} },
	}))
	must(tagged.GetOrLoad(t.Context(), 1, otherRequest))

	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
	}))
	defer upstream.Close()
	transport := must(httpcache.NewTransport(in.cache, nil, httpcache.Options{Name: "upstream"}))
	check(must((&http.Client{Transport: transport}).Get(upstream.URL)).Body.Close())
	wantEqual(t, "the transport's loads", in.cache.Stats().Entities["upstream"].Reads.Loaded, 1)
	wantEqual(t, "a word in the log", strings.Contains(in.log.String(), "UnwatchedEntities"), false)
}
