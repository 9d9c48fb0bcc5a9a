package libraries_test

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exaring/otelpgx"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/golang-jwt/jwt/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/zap"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

type (
	claimsKey    struct{}
	txKey        struct{}
	slogKey      struct{}
	zapKey       struct{}
	requestIDKey struct{}
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func namesOn(t *testing.T, c *cache.Cache, load func(context.Context, int) (string, error)) *cache.Entity[int, string] {
	e, err := cache.Define(c, cache.Spec[int, string]{Name: "name", TTL: time.Hour, Load: load})
	succeed(t, err)
	return e
}

func wantName(ctx context.Context, t *testing.T, e *cache.Entity[int, string], want string) {
	t.Helper()
	if got, err := e.Get(ctx, 1); got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func withBaggage(ctx context.Context, tenant string) context.Context {
	bag, _ := baggage.Parse("tenant=" + tenant)
	return baggage.ContextWithBaggage(ctx, bag)
}

func TestTenantsInClaimsAndBaggageStayApart(t *testing.T) {
	for name, c := range map[string]struct {
		with func(ctx context.Context, tenant string) context.Context
		load func(ctx context.Context, id int) (string, error)
	}{
		"claims": {
			func(ctx context.Context, tenant string) context.Context {
				return context.WithValue(ctx, claimsKey{}, jwt.MapClaims{"iss": tenant})
			},
			func(ctx context.Context, _ int) (string, error) {
				claims, _ := ctx.Value(claimsKey{}).(jwt.MapClaims)
				return claims.GetIssuer()
			},
		},
		"baggage": {withBaggage, func(ctx context.Context, _ int) (string, error) {
			return baggage.FromContext(ctx).Member("tenant").Value(), nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := namesOn(t, cachetest.New(t, cache.Config{}), c.load)
			wantName(c.with(t.Context(), "acme"), t, e, "acme")
			wantName(c.with(t.Context(), "bolt"), t, e, "bolt")
			wantName(t.Context(), t, e, "")
			wantName(c.with(t.Context(), "acme"), t, e, "acme")
		})
	}
}

func TestAnIdentityDoesNotSettleTheOrganization(t *testing.T) {
	type orgKey struct{}
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	runs := 0
	pages := must(httpcache.New(cachetest.New(t, cache.Config{}), httpcache.Options{
		Name: "page", TTL: time.Hour, Vary: []*keyspace.Dimension{user},
	}))
	page := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs++
		io.WriteString(w, r.Context().Value(claimsKey{}).(string))
		if r.URL.Path == "/org" {
			io.WriteString(w, r.Context().Value(orgKey{}).(string))
		}
	}))
	for _, org := range []string{"acme", "bolt"} {
		ctx := context.WithValue(context.WithValue(user.With(t.Context(), "ann"), claimsKey{}, "ann"), orgKey{}, org)
		for path, want := range map[string]string{"/me": "ann", "/org": "ann" + org} {
			w := httptest.NewRecorder()
			page.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
			if w.Body.String() != want {
				t.Errorf("%s gave %q, want %q", path, w.Body, want)
			}
		}
	}
	if runs != 3 {
		t.Errorf("the handler ran %d times, want 3", runs)
	}
}

func TestWithADatabase(t *testing.T) {
	url := testserver.Postgres(t).URLFor("postgres", "postgres")
	db, err := sql.Open("pgx", url)
	succeed(t, err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE names AS SELECT generate_series(1, 40) AS id, 'committed' AS name`)
	succeed(t, err)
	t.Run("a transaction in the context", func(t *testing.T) { testTransactions(t, db) })
	t.Run("what stays cached", func(t *testing.T) { testHarmlessReads(t, db, url) })
}

const (
	selectName = `SELECT name FROM names WHERE id = $1`
	updateName = `UPDATE names SET name = 'uncommitted'`
)

func testTransactions(t *testing.T, db *sql.DB) {
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}))
	succeed(t, err)
	for name, c := range map[string]struct {
		begin func() (tx any, rollBack func())
		load  func(context.Context, int) (string, error)
	}{
		"database/sql": {
			func() (any, func()) {
				tx, err := db.Begin()
				succeed(t, err)
				_, err = tx.Exec(updateName)
				succeed(t, err)
				return tx, func() { succeed(t, tx.Rollback()) }
			},
			func(ctx context.Context, id int) (string, error) {
				var name string
				query := db.QueryRowContext
				if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
					query = tx.QueryRowContext
				}
				err := query(ctx, selectName, id).Scan(&name)
				return name, err
			},
		},
		"GORM": {
			func() (any, func()) {
				tx := orm.Begin()
				succeed(t, tx.Exec(updateName).Error)
				return tx, func() { succeed(t, tx.Rollback().Error) }
			},
			func(ctx context.Context, id int) (string, error) {
				var name string
				handle, ok := ctx.Value(txKey{}).(*gorm.DB)
				if !ok {
					handle = orm
				}
				err := handle.WithContext(ctx).Raw(selectName, id).Scan(&name).Error
				return name, err
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			instance := cachetest.New(t, cache.Config{Backend: memory.NewStore().Open()})
			e := namesOn(t, instance, c.load)
			for range 2 { // with nothing cached, and then with the committed row
				tx, rollBack := c.begin()
				inside := context.WithValue(t.Context(), txKey{}, tx)
				wantName(inside, t, e, "uncommitted")
				names, err := e.GetMany(inside, []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
				if err != nil || names[12] != "uncommitted" {
					t.Errorf("GetMany gave %v, %v", names, err)
				}
				rollBack()
				wantName(t.Context(), t, e, "committed")
			}
			listed := namesOn(t, cachetest.New(t, cache.Config{
				UnkeyedContextValues: []string{"github.com/lamina/lamina/test/libraries_test.txKey"},
			}), c.load)
			tx, rollBack := c.begin()
			wantName(context.WithValue(t.Context(), txKey{}, tx), t, listed, "uncommitted")
			rollBack()
			pooled := context.WithValue(t.Context(), txKey{}, orm)
			wantName(pooled, t, listed, "committed")
			if _, ok, _ := listed.Peek(pooled, 1); !ok {
				t.Error("a listed pool keeps the result from being stored")
			}
			if hits := instance.Stats().Entities["name"].Reads.L1; hits != 1 {
				t.Errorf("%d hits, want 1", hits)
			}
		})
	}
}

// A requestLogger adds the request's id and user to each line.
type requestLogger struct{ slog.Handler }

func (h requestLogger) Handle(ctx context.Context, r slog.Record) error {
	r.Add("request", middleware.GetReqID(ctx), "user", ctx.Value(claimsKey{}))
	return h.Handler.Handle(ctx, r)
}

func testHarmlessReads(t *testing.T, db *sql.DB, url string) {
	tracers := sdktrace.NewTracerProvider()
	traced := []otelhttp.Option{
		otelhttp.WithTracerProvider(tracers),
		otelhttp.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})),
	}
	config, err := pgxpool.ParseConfig(url)
	succeed(t, err)
	config.ConnConfig.Tracer = otelpgx.NewTracer(otelpgx.WithTracerProvider(tracers))
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	succeed(t, err)
	defer pool.Close()
	upstream := httptest.NewServer(http.NotFoundHandler())
	defer upstream.Close()
	client := &http.Client{Transport: otelhttp.NewTransport(nil, traced...)}
	logger := slog.New(requestLogger{slog.NewTextHandler(io.Discard, nil)})

	// asUser is all that a service's middlewares put in a request's context.
	asUser := func(user string, next http.Handler) http.Handler {
		inner := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx := withBaggage(zerolog.New(io.Discard).WithContext(r.Context()), user)
			ctx = context.WithValue(ctx, claimsKey{}, jwt.MapClaims{"sub": user})
			ctx = context.WithValue(ctx, requestIDKey{}, user)
			ctx = context.WithValue(ctx, middleware.LogEntryCtxKey, struct{}{})
			ctx = context.WithValue(ctx, slogKey{}, logger.With("user", user))
			ctx = context.WithValue(ctx, zapKey{}, zap.NewNop().Sugar())
			next.ServeHTTP(w, r.WithContext(pprof.WithLabels(ctx, pprof.Labels("user", user))))
		})
		return otelhttp.NewHandler(middleware.RequestID(inner), "page", traced...)
	}
	for name, work := range map[string]func(context.Context) error{
		"a span": func(ctx context.Context) error {
			_, span := tracers.Tracer("test").Start(ctx, "work")
			span.End()
			return nil
		},
		"otelhttp": func(ctx context.Context) error {
			res, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, upstream.URL, nil)))
			if err != nil {
				return err
			}
			return res.Body.Close()
		},
		"pgxpool and otelpgx": func(ctx context.Context) error { return pool.QueryRow(ctx, selectName, 1).Scan(new(string)) },
		"its own transaction": func(ctx context.Context) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }()
			ctx = context.WithValue(ctx, txKey{}, tx)
			return ctx.Value(txKey{}).(*sql.Tx).QueryRowContext(ctx, selectName, 1).Scan(new(string))
		},
		"pprof labels": func(ctx context.Context) error {
			pprof.Do(ctx, pprof.Labels("step", "load"), func(context.Context) {})
			return nil
		},
		"request ids": func(ctx context.Context) error {
			logger.Info("loading", "chi", middleware.GetReqID(ctx), "entry", ctx.Value(middleware.LogEntryCtxKey), "own", ctx.Value(requestIDKey{}))
			return nil
		},
		"loggers": func(ctx context.Context) error {
			zerolog.Ctx(ctx).Info().Msg("loading")
			if log, ok := ctx.Value(slogKey{}).(*slog.Logger); ok {
				log.Info("loading")
			}
			if log, ok := ctx.Value(zapKey{}).(*zap.SugaredLogger); ok {
				log.Info("loading")
			}
			return nil
		},
		"a slog handler": func(ctx context.Context) error {
			logger.InfoContext(ctx, "loading")
			return nil
		},
	} {
		for _, first := range []string{"a job", "a user"} {
			t.Run(name+", first for "+first, func(t *testing.T) {
				var log strings.Builder
				var runs atomic.Int64
				c := cachetest.New(t, cache.Config{TracerProvider: tracers, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				e := namesOn(t, c, func(ctx context.Context, _ int) (string, error) {
					runs.Add(1)
					return "kettle", work(ctx)
				})
				pages := must(httpcache.New(c, httpcache.Options{Name: "page", TTL: time.Hour}))
				page := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					runs.Add(1)
					succeed(t, work(r.Context()))
					io.WriteString(w, must(e.Get(r.Context(), 1)))
				}))
				both := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					page.ServeHTTP(w, r)
					wantName(r.Context(), t, e, "kettle")
				})
				handlers := []http.Handler{both, asUser("ann", both), asUser("bob", both), both}
				if first == "a user" {
					handlers = handlers[1:]
				}
				for _, h := range handlers {
					h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
				}
				succeed(t, c.Close())
				if runs.Load() != 2 || log.Len() > 0 {
					t.Errorf("the handler and the loader ran %d times, want once each; the log: %s", runs.Load(), &log)
				}
			})
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
