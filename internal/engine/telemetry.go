package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
)

const instrumentation = "github.com/lamina/lamina"

// Attribute values, by the constants that they stand for. None holds an id or a dimension's value.
var (
	sourceNames = [sources]string{Local: "l1", Remote: "l2", Loaded: "loaded", Joined: "joined", Stale: "stale", Bypassed: "bypassed"}
	missNames   = [misses]string{Absent: "absent", Expired: "expired", Invalidated: "invalidated", Damaged: "damaged"}
	targetNames = [targets]string{TargetRecord: "record", TargetEntity: "entity", TargetScope: "scope", TargetTag: "tag", TargetAll: "all"}
	steps       = [...]remote.Step{remote.StepGenerations, remote.StepLookup, remote.StepClaim, remote.StepStore, remote.StepInvalidate}
)

// telemetry is a cache's side of OpenTelemetry. Counts are kept in plain counters and observed
// at collection, so that a read pays nothing for them.
type telemetry struct {
	service      attribute.KeyValue
	tracer       trace.Tracer
	provider     metric.MeterProvider
	metrics      metric.Meter
	registration metric.Registration

	loadTime, backendTime                         metric.Float64Histogram
	reads, misses, notStored, invalidations       metric.Int64ObservableCounter
	verified, withoutBackend, failovers, rechecks metric.Int64ObservableCounter
	breaker, queued, localBytes                   metric.Int64ObservableGauge
}

func newTelemetry(cfg Config) (*telemetry, error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	m := cfg.MeterProvider.Meter(instrumentation)
	t := &telemetry{service: attribute.String("lamina.service", cfg.Service), tracer: cfg.TracerProvider.Tracer(instrumentation), metrics: m}
	t.provider = cfg.MeterProvider
	var errs []error
	histogram := func(name, about string) metric.Float64Histogram {
		h, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about),
			metric.WithExplicitBucketBoundaries(LoadTimeBounds[:]...))
		errs = append(errs, err)
		return h
	}
	counter := func(name, unit, about string) metric.Int64ObservableCounter {
		c, err := m.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return c
	}
	gauge := func(name, unit, about string) metric.Int64ObservableGauge {
		g, err := m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return g
	}
	t.loadTime = histogram("lamina.load.duration", "Time in the loader or handler.")
	t.backendTime = histogram("lamina.backend.duration", "Time of a round trip to the backend.")
	t.reads = counter("lamina.reads", "{read}", "Reads, by where their result came from.")
	t.rechecks = counter("lamina.local.rechecks", "{read}", "Hits in the local tier for which the backend was asked first.")
	t.misses = counter("lamina.misses", "{miss}", "Lookups that found nothing to serve, by cause.")
	t.notStored = counter("lamina.not_stored", "{result}", "Results that were not written to the backend, by cause.")
	t.invalidations = counter("lamina.invalidations", "{invalidation}", "Invalidations asked for, by what they name.")
	t.verified = counter("lamina.verifications", "{verification}", "Hits that were picked for a check against the source, by result.")
	t.withoutBackend = counter("lamina.reads.without_backend", "{read}", "Reads that went on without the backend, by cause.")
	t.failovers = counter("lamina.backend.failovers", "{failover}", "Times that the backend may have lost invalidations, by what was done.")
	t.breaker = gauge("lamina.breaker.open", "{state}", "1 while the backend, or one of its nodes, is taken to be down.")
	t.queued = gauge("lamina.queue.length", "{invalidation}", "Invalidations that the backend has not acknowledged.")
	t.localBytes = gauge("lamina.local.size", "By", "Estimated size of the local tier.")
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("cache: field MeterProvider: %w", err)
	}
	return t, nil
}

// observe reports c's counters and state at each collection, until stop.
func (t *telemetry) observe(c *Core) {
	var err error
	t.registration, err = t.metrics.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, e := range c.entities() {
			m, n := e.meter, e.meter.read()
			m.report(o, t.reads, "lamina.outcome", sourceNames[:], n.Reads[:])
			o.ObserveInt64(t.rechecks, int64(n.Rechecks), m.with())
			m.report(o, t.misses, "lamina.cause", missNames[:], n.Misses[:])
			m.report(o, t.notStored, "lamina.cause", metrics.ReasonNames(), n.NotStored[:])
			m.report(o, t.verified, "lamina.result", []string{Same: "same", Different: "different", Skipped: "skipped"}, n.Verified[:])
			m.report(o, t.invalidations, "lamina.target", targetNames[:TargetScope], n.Invalidations[:])
		}
		n := c.meter.read()
		c.meter.report(o, t.invalidations, "lamina.target", targetNames[:], n.Invalidations[:])

		status, service, open := c.Status(), metric.WithAttributes(t.service), int64(0)
		if status.BreakerOpen {
			open = 1
		}
		s := status.WithoutBackend
		c.meter.report(o, t.withoutBackend, "lamina.cause", []string{"unreachable", "timeout", "queued", "failover", "refused"},
			[]uint64{s.Unreachable, s.Timeout, s.Queued, s.Failover, s.Refused})
		c.meter.report(o, t.failovers, "lamina.outcome", []string{"resent", "dropped"},
			[]uint64{status.Failovers - status.FailoverDrops, status.FailoverDrops})
		o.ObserveInt64(t.breaker, open, service)
		o.ObserveInt64(t.queued, int64(status.Queued), service)
		o.ObserveInt64(t.localBytes, status.LocalBytes, service)
		return nil
	}, t.verified, t.reads, t.rechecks, t.misses, t.notStored, t.invalidations, t.withoutBackend, t.failovers, t.breaker, t.queued, t.localBytes)
	if err != nil {
		otel.Handle(err)
	}
}

func (t *telemetry) stop() {
	if t.registration != nil {
		if err := t.registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}
}

// A meter counts, times and traces the work of one entity.
type meter struct {
	counters
	t     *telemetry
	attrs []attribute.KeyValue

	// Options for the histograms, made once: for success, then for failure.
	loadOptions [2][]metric.RecordOption
	stepOptions [len(steps)][2][]metric.RecordOption
}

func (t *telemetry) meter(entity string) *meter {
	m := &meter{t: t, attrs: []attribute.KeyValue{t.service}}
	if entity != "" {
		m.attrs = append(m.attrs, attribute.String("lamina.entity", entity))
	}
	for i, name := range []string{"ok", "error"} {
		result := attribute.String("lamina.result", name)
		m.loadOptions[i] = []metric.RecordOption{m.with(result)}
		for j, step := range steps {
			m.stepOptions[j][i] = []metric.RecordOption{m.with(result, attribute.String("lamina.step", string(step)))}
		}
	}
	return m
}

func (m *meter) with(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(slices.Concat(m.attrs, more)...)
}

func (m *meter) report(o metric.Observer, counter metric.Int64Observable, key string, names []string, counts []uint64) {
	for i, name := range names {
		if name != "" {
			o.ObserveInt64(counter, int64(counts[i]), m.with(attribute.String(key, name)))
		}
	}
}

// endSpan leaves the error's text out: it may quote an id or a secret.
func endSpan(span trace.Span, failed bool, options ...trace.SpanEndOption) {
	if failed {
		span.SetStatus(codes.Error, "")
	}
	span.End(options...)
}

func index(failed bool) int {
	if failed {
		return 1
	}
	return 0
}

// BackendCall implements link.Observer. A round trip makes a span only inside a trace.
func (m *meter) BackendCall(ctx context.Context, step remote.Step, start time.Time, took time.Duration, err error) {
	m.t.backendTime.Record(ctx, took.Seconds(), m.stepOptions[slices.Index(steps[:], step)][index(err != nil)]...)
	if trace.SpanContextFromContext(ctx).IsValid() {
		_, span := m.t.tracer.Start(ctx, "lamina.backend."+string(step),
			trace.WithTimestamp(start), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(m.attrs...))
		endSpan(span, err != nil, trace.WithTimestamp(start.Add(took)))
	}
}

func (m *meter) startLoad(ctx context.Context, ids int) (_ context.Context, end func(failed bool)) {
	start := time.Now()
	m.loads.Add(1)
	ctx, span := m.t.tracer.Start(ctx, "lamina.load")
	if span.IsRecording() {
		span.SetAttributes(m.attrs...)
		span.SetAttributes(attribute.Int("lamina.ids", ids))
	}
	return ctx, func(failed bool) {
		m.loadErrors.Add(uint64(index(failed)))
		took := time.Since(start).Seconds()
		bucket, _ := slices.BinarySearch(LoadTimeBounds[:], took)
		m.loadTimes[bucket].Add(1)
		m.t.loadTime.Record(ctx, took, m.loadOptions[index(failed)]...)
		endSpan(span, failed)
	}
}

// startRefresh starts a trace of its own, linked to the read that set it off.
func (m *meter) startRefresh(ctx context.Context) (_ context.Context, end func()) {
	ctx, span := m.t.tracer.Start(ctx, "lamina.refresh",
		trace.WithNewRoot(), trace.WithLinks(trace.LinkFromContext(ctx)), trace.WithAttributes(m.attrs...))
	return ctx, func() { span.End() }
}
