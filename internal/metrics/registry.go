package metrics

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const instrumentation = "github.com/lamina/lamina"

// A Registry is one cache's side of OpenTelemetry. Counts are kept in plain counters and observed
// at collection, so that a read pays nothing for them.
type Registry struct {
	Meter *Meter // for the work that belongs to no entity

	service               string
	state                 func() *Snapshot
	tracer                trace.Tracer
	otel                  metric.Meter
	loadTime, backendTime metric.Float64Histogram
	counters              []metric.Observable      // for each of Families
	gauges                []metric.Int64Observable // for each of figures
	problem               metric.Int64Observable
	lag                   metric.Float64Observable
	instruments           []metric.Observable // all that are observed
	registration          metric.Registration

	history history
	updates updates
	judge   judge

	mu         sync.Mutex // guards what follows
	watchers   map[string]func() Watcher
	statements map[*func() []Statement]bool
}

// A figure is a metric that is read from the cache's state, or from each watcher's.
type figure struct {
	name, unit, about string
	ofCache           func(*Snapshot) int64
	ofWatcher         func(Watcher) int64
	isCounter         bool
}

var figures = []figure{
	{name: "lamina.breaker.open", unit: "{state}", about: "1 while the backend, or one of its nodes, is taken to be down.",
		ofCache: func(s *Snapshot) int64 { return oneIf(s.BreakerOpen) }},
	{name: "lamina.queue.length", unit: "{invalidation}", about: "Invalidations that the backend has not acknowledged.",
		ofCache: func(s *Snapshot) int64 { return int64(s.Queued) }},
	{name: "lamina.local.size", unit: "By", about: "Estimated size of the local tier.",
		ofCache: func(s *Snapshot) int64 { return s.LocalBytes }},
	{name: "lamina.feed.backlog", unit: "{change}", about: "Outbox rows that this instance knows of.",
		ofWatcher: func(w Watcher) int64 { return w.Backlog }},
	{name: "lamina.feed.relayed", unit: "{change}", about: "Outbox rows that this instance has delivered.",
		ofWatcher: func(w Watcher) int64 { return int64(w.Relayed) }, isCounter: true},
	{name: "lamina.feed.failing", unit: "{state}", about: "1 while the watcher has a problem.",
		ofWatcher: func(w Watcher) int64 { return oneIf(w.Err != nil) }},
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// New returns a registry that reports nothing until Start. A nil provider stands for the global one.
// state returns a Snapshot with the entities and the state of the tiers.
func New(service string, meters metric.MeterProvider, tracers trace.TracerProvider, state func() *Snapshot) (
	*Registry, error,
) {
	m := cmp.Or(meters, otel.GetMeterProvider()).Meter(instrumentation)
	r := &Registry{
		service: service, state: state, otel: m,
		watchers: make(map[string]func() Watcher), statements: make(map[*func() []Statement]bool),
		tracer: cmp.Or(tracers, otel.GetTracerProvider()).Tracer(instrumentation),
	}
	r.Meter = r.NewMeter("")

	var errs []error
	histogram := func(name, about string) metric.Float64Histogram {
		h, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about),
			metric.WithExplicitBucketBoundaries(DurationBounds[:]...))
		errs = append(errs, err)
		return h
	}
	observable := func(name, unit, about string, isCounter bool) (o metric.Int64Observable) {
		var err error
		if isCounter {
			o, err = m.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		} else {
			o, err = m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(about))
		}
		errs = append(errs, err)
		r.instruments = append(r.instruments, o)
		return o
	}
	r.loadTime = histogram("lamina.load.duration", "Time in the loader or handler.")
	r.backendTime = histogram("lamina.backend.duration", "Time of a round trip to the backend.")
	for _, f := range Families {
		if f.Unit != "s" {
			r.counters = append(r.counters, observable(f.Name, f.Unit, f.About, true))
			continue
		}
		o, err := m.Float64ObservableCounter(f.Name, metric.WithUnit(f.Unit), metric.WithDescription(f.About))
		errs = append(errs, err)
		r.counters = append(r.counters, o)
		r.instruments = append(r.instruments, o)
	}
	for _, f := range figures {
		r.gauges = append(r.gauges, observable(f.name, f.unit, f.about, f.isCounter))
	}
	r.problem = observable("lamina.problem", "{state}", "1 for each condition that needs attention.", false)
	lag, err := m.Float64ObservableGauge("lamina.feed.lag", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest change that was not yet relayed."))
	r.lag = lag
	r.instruments = append(r.instruments, lag)
	return r, errors.Join(append(errs, err)...)
}

// attributes returns the service's attribute, and those of the keys and values in turn whose value is not "".
func (r *Registry) attributes(pairs ...string) []attribute.KeyValue {
	all := []attribute.KeyValue{attribute.String("lamina.service", r.service)}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			all = append(all, attribute.String(pairs[i], pairs[i+1]))
		}
	}
	return all
}

// Start reports the cache at each collection, until Stop.
func (r *Registry) Start() {
	var err error
	r.registration, err = r.otel.RegisterCallback(r.observe, r.instruments...)
	if err != nil {
		otel.Handle(err)
	}
}

// observe leaves out counts that are zero, since the SDK keeps only 2,000 series of a metric.
func (r *Registry) observe(_ context.Context, o metric.Observer) error {
	s := r.Snapshot()
	with := func(pairs ...string) metric.ObserveOption { return metric.WithAttributes(r.attributes(pairs...)...) }
	for name, e := range s.Entities {
		for i, f := range Families {
			for value, n := range f.All(&e.Counts) {
				attributes := with("lamina.entity", name, f.Attribute, value)
				if f.Unit == "s" {
					o.ObserveFloat64(r.counters[i].(metric.Float64Observable), f.InUnits(n), attributes)
				} else {
					o.ObserveInt64(r.counters[i].(metric.Int64Observable), int64(n), attributes)
				}
			}
		}
	}
	for i, f := range figures {
		if f.ofCache != nil {
			o.ObserveInt64(r.gauges[i], f.ofCache(s), with())
			continue
		}
		for name, w := range s.Watchers {
			o.ObserveInt64(r.gauges[i], f.ofWatcher(w), with("lamina.feed", name))
		}
	}
	for name, w := range s.Watchers {
		o.ObserveFloat64(r.lag, w.Lag.Seconds(), with("lamina.feed", name))
	}
	for _, p := range r.Problems(s) {
		o.ObserveInt64(r.problem, 1, with("lamina.condition", p.Name, "lamina.entity", p.Entity, "lamina.feed", p.Watcher))
	}
	return nil
}

// Stop ends the reports.
func (r *Registry) Stop() {
	if r.registration == nil {
		return
	}
	if err := r.registration.Unregister(); err != nil {
		otel.Handle(err)
	}
}
