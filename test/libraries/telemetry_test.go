package libraries_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

// otelPrivate is in every id, tag, dimension value and error of these tests.
const otelPrivate = "private"

var otelTenant = keyspace.NewDimension("tenant", nil)

// An otelRig is a cache with one entity, whose telemetry goes to the SDK.
type otelRig struct {
	*cache.Cache
	t      *testing.T
	ctx    context.Context // has a tenant, and the caller's span
	items  *cache.Entity[string, string]
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
}

func otelStart(t *testing.T, store backend.Backend) *otelRig {
	t.Helper()
	r := &otelRig{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans), sdktrace.WithSampler(sdktrace.AlwaysSample()))
	r.Cache = cachetest.New(t, cache.Config{
		Backend: store, TracerProvider: tracers, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)),
	})
	r.ctx, _ = tracers.Tracer("test").Start(otelTenant.With(t.Context(), otelPrivate), "caller")
	var err error
	r.items, err = cache.Define(r.Cache, cache.Spec[string, string]{
		Name: "item", TTL: time.Hour, StaleWhileRevalidate: time.Hour, Scope: []*keyspace.Dimension{otelTenant},
		Load: func(ctx context.Context, id string) (string, error) {
			switch strings.TrimPrefix(id, otelPrivate) {
			case "failing":
				return "", errors.New(id)
			case "unstored":
				cache.SetTTL(ctx, 0)
			case "slow":
				time.Sleep(time.Second)
			}
			return id, nil
		},
	})
	r.must(err)
	return r
}

func (r *otelRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *otelRig) get(ctx context.Context, name string) {
	if _, err := r.items.Get(ctx, otelPrivate+name); (err != nil) != (name == "failing") {
		r.t.Errorf("Get(%s): %v", name, err)
	}
}

// metrics returns what is not zero, as "<metric> <entity> <other values>". A histogram gives its count.
func (r *otelRig) metrics() map[string]int64 {
	r.t.Helper()
	var collected metricdata.ResourceMetrics
	r.must(r.reader.Collect(r.t.Context(), &collected))
	got := make(map[string]int64)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		add := func(attrs attribute.Set, n int64) {
			if text := attrs.Encoded(attribute.DefaultEncoder()); strings.Contains(text, otelPrivate) || !strings.Contains(text, "lamina.service=test") {
				r.t.Errorf("%s has the attributes %s", m.Name, text)
			}
			name := strings.TrimPrefix(m.Name, "lamina.")
			for _, key := range []attribute.Key{"entity", "outcome", "cause", "target", "step", "result"} {
				if value, ok := attrs.Value("lamina." + key); ok {
					name += " " + value.AsString()
				}
			}
			if n != 0 {
				got[name] += n
			}
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, int64(p.Count))
			}
		}
	}
	return got
}

func (r *otelRig) ended(prefix string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return !strings.HasPrefix(s.Name(), prefix) })
}

func TestTelemetryCountsWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		r, other := otelStart(t, store.Open()), otelStart(t, store.Open())
		r.get(r.ctx, "a") // absent, loaded
		r.get(r.ctx, "a") // l1
		other.get(other.ctx, "b")
		r.get(r.ctx, "b") // l2
		r.must(r.items.Invalidate(r.ctx, otelPrivate+"b"))
		r.get(r.ctx, "b") // invalidated, loaded
		r.get(cache.Bypass(r.ctx), "a")
		r.get(r.ctx, "unstored") // absent, loaded
		r.get(r.ctx, "failing")  // absent, loaded

		key, err := r.items.Key(r.ctx, otelPrivate+"c")
		r.must(err)
		store.Open().Do(r.ctx, []backend.Op{{Kind: backend.Set, Key: key, Value: []byte("junk"), TTL: time.Hour}})
		r.get(r.ctx, "c") // damaged, loaded

		var callers sync.WaitGroup
		for range 3 { // absent, loaded, and joined twice
			callers.Go(func() { r.get(r.ctx, "slow") })
			synctest.Wait()
		}
		callers.Wait()

		time.Sleep(90 * time.Minute)
		r.get(r.ctx, "a") // stale, and a load in the background
		synctest.Wait()
		r.must(errors.Join(r.items.InvalidateAll(r.ctx), r.InvalidateScope(r.ctx, otelTenant, otelPrivate),
			r.InvalidateTags(r.ctx, otelPrivate+"1", otelPrivate+"2"), r.InvalidateAll(r.ctx)))
		synctest.Wait()

		got, stats := r.metrics(), r.Stats()
		var trips int64
		maps.DeleteFunc(got, func(name string, n int64) bool {
			if strings.HasPrefix(name, "backend.duration") {
				trips += n
			}
			return strings.HasPrefix(name, "backend.duration")
		})
		if spans := len(r.ended("lamina.backend.")); trips == 0 || trips != int64(spans) {
			t.Errorf("%d round trips were timed, and %d traced", trips, spans)
		}
		want := map[string]int64{
			"reads item l1": 1, "reads item l2": 1, "reads item loaded": 6, "reads item joined": 2, "reads item stale": 1, "reads item bypassed": 1,
			"misses item absent": 4, "misses item invalidated": 1, "misses item damaged": 1,
			"not_stored item no_store": 1, "load.duration item ok": 7, "load.duration item error": 1,
			"invalidations item record": 1, "invalidations item entity": 1, "invalidations scope": 1, "invalidations tag": 2, "invalidations all": 1,
			"uncached item new_key": 2, "uncached item invalidation": 1, "uncached item damaged": 1,
			"uncached item bypass": 1, "uncached item no_store": 1, "uncached item load_failed": 1,
			"local.size": stats.LocalBytes,
		}
		if !maps.Equal(got, want) {
			t.Errorf("metrics:\n got %v\nwant %v", got, want)
		}
		if want := (cache.EntityStats{
			Reads:  cache.Reads{L1: 1, L2: 1, Loaded: 6, Joined: 2, Stale: 1, Bypassed: 1},
			Misses: cache.Misses{Absent: 4, Invalidated: 1, Damaged: 1}, NotStored: cache.NotStored{NoStore: 1},
			Loads: 8, LoadErrors: 1, Invalidations: 2,
		}); stats.Entities["item"] != want || stats.Invalidations != 6 {
			t.Errorf("Stats:\n got %+v\nwant %+v, and 6 invalidations", stats, want)
		}
		for _, span := range r.spans.Ended() {
			if text := fmt.Sprint(span.Name(), span.Attributes(), span.Status(), span.Events()); strings.Contains(text, otelPrivate) {
				t.Errorf("a span shows the caller's data: %s", text)
			}
		}
	})
}

// Each cause must reach the attribute and the field of Stats that are named for it.
func TestTelemetryNamesCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := otelStart(t, memory.NewStore().Open())
		other := keyspace.NewDimension("other", nil)
		var e *cache.Entity[string, string]
		e, err := cache.Define(r.Cache, cache.Spec[string, string]{
			Name: "cause", TTL: time.Minute, StaleIfError: time.Hour,
			Validate: func(v string) error {
				if v == "rejected" {
					return errors.New(v)
				}
				return nil
			},
			Load: func(ctx context.Context, id string) (string, error) {
				switch id {
				case "undeclared":
					other.Value(ctx)
				case "invalidated":
					return id, e.Invalidate(ctx, id)
				}
				return id, nil
			},
		})
		r.must(err)
		get := func(id string, times int) {
			for range times {
				_, err := e.Get(r.ctx, id)
				r.must(err)
				synctest.Wait()
			}
		}
		get("undeclared", 1)
		get("rejected", 2)
		get("invalidated", 3)
		get("expired", 1)
		time.Sleep(2 * time.Minute)
		get("expired", 1)

		got, stats := r.metrics(), r.Stats().Entities["cause"]
		maps.DeleteFunc(got, func(name string, _ int64) bool {
			return !strings.HasPrefix(name, "not_stored") && !strings.HasSuffix(name, "expired")
		})
		if want := (map[string]int64{
			"not_stored cause undeclared_dimension": 1, "not_stored cause rejected": 2, "not_stored cause invalidated": 3, "misses cause expired": 1,
		}); !maps.Equal(got, want) {
			t.Errorf("metrics:\n got %v\nwant %v", got, want)
		}
		if stats.NotStored != (cache.NotStored{UndeclaredDimension: 1, Rejected: 2, Invalidated: 3}) || stats.Misses.Expired != 1 {
			t.Errorf("Stats: %+v", stats)
		}
	})
}

func TestTelemetryFallsBackToTheGlobals(t *testing.T) {
	r := &otelRig{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	// OpenTelemetry ties its initial providers to the first that are set, for good.
	silence := func() {
		otel.SetMeterProvider(metricnoop.NewMeterProvider())
		otel.SetTracerProvider(tracenoop.NewTracerProvider())
	}
	silence()
	t.Cleanup(silence)
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)))
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans), sdktrace.WithSampler(sdktrace.AlwaysSample())))
	c := cachetest.New(t, cache.Config{})
	e, err := cache.Define(c, cache.Spec[int, int]{Name: "item", TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 1, nil }})
	r.must(err)
	_, err = e.Get(t.Context(), 1)
	r.must(err)
	if got := r.metrics(); got["reads item loaded"] != 1 || len(r.ended("lamina.load")) != 1 {
		t.Errorf("got the metrics %v and %d spans of loads", got, len(r.ended("lamina.load")))
	}
}

func TestTelemetryShowsAnOutage(t *testing.T) {
	server := testserver.Redis(t)
	store, err := redis.Open(server.URL(), nil)
	if err != nil {
		t.Fatal(err)
	}
	r := otelStart(t, store)
	r.get(r.ctx, "a")
	server.Stop()
	if err := r.items.Invalidate(r.ctx, "a", "b"); !errors.Is(err, cache.ErrQueued) {
		t.Fatalf("Invalidate: %v", err)
	}
	for deadline := time.Now().Add(time.Minute); !r.Stats().BreakerOpen && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if got := r.metrics(); got["breaker.open"] != 1 || got["queue.length"] != 2 || r.Stats().QueueLength != 2 {
		t.Errorf("in the outage: %v", got)
	}
	server.Start()
	r.must(r.Drain(t.Context()))
	if got := r.metrics(); got["queue.length"] != 0 {
		t.Errorf("after the outage: %v", got)
	}
}

func TestTelemetrySpansBelongToTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := otelStart(t, memory.NewStore().Open())
		caller := trace.SpanContextFromContext(r.ctx)
		r.get(r.ctx, "a")
		r.get(r.ctx, "failing")
		synctest.Wait()
		for _, span := range r.spans.Ended() {
			if !span.Parent().Equal(caller) {
				t.Errorf("%s is not under the caller's span", span.Name())
			}
		}
		loads := r.ended("lamina.load")
		if len(loads) != 2 || loads[0].Status().Code != codes.Unset || loads[1].Status().Code != codes.Error || len(r.ended("lamina.backend.")) == 0 {
			t.Fatalf("want a good load, a failed one and round trips, got %v", tracetest.SpanStubsFromReadOnlySpans(r.spans.Ended()))
		}

		time.Sleep(90 * time.Minute)
		r.spans.Reset()
		r.get(r.ctx, "a")
		synctest.Wait()
		refreshes, loads := r.ended("lamina.refresh"), r.ended("lamina.load")
		if len(refreshes) != 1 || len(loads) != 1 {
			t.Fatalf("got %d refreshes and %d loads", len(refreshes), len(loads))
		}
		refresh := refreshes[0]
		if links := refresh.Links(); refresh.Parent().IsValid() || len(links) != 1 || !links[0].SpanContext.Equal(caller) {
			t.Errorf("the refresh has the parent %v and the links %v", refresh.Parent(), links)
		}
		if !loads[0].Parent().Equal(refresh.SpanContext()) {
			t.Error("the background load is not under the refresh")
		}
	})
}

func TestTelemetryCostsALocalHitNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := otelStart(t, memory.NewStore().Open())
		r.get(r.ctx, "")
		synctest.Wait()
		r.spans.Reset()
		const runs = 1000
		allocs := testing.AllocsPerRun(runs, func() { _, _ = r.items.Get(r.ctx, otelPrivate) })
		if spans, hits := len(r.spans.Started()), r.metrics()["reads item l1"]; allocs != 0 || spans != 0 || hits != runs+1 {
			t.Errorf("%d local hits made %d spans, and %v allocations each", hits, spans, allocs)
		}
	})
}
