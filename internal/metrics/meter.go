package metrics

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/layer/remote"
)

// DurationBounds are the upper bounds of OpenTelemetry's histograms' buckets, in seconds.
var DurationBounds = [...]float64{
	.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30,
}

// slowTrip is the time from which a round trip counts as slow.
const slowTrip = 50 * time.Millisecond

var steps = [...]remote.Step{
	remote.StepGenerations, remote.StepLookup, remote.StepClaim, remote.StepStore, remote.StepInvalidate,
}

// A Meter counts, times and traces the work of one entity.
type Meter struct {
	// localHits is one counter, spread out so that cores add to it without sharing a cache line.
	localHits [64]struct {
		n atomic.Uint64
		_ [56]byte
	}
	Part
	table[atomic.Uint64]

	// LastDifference is the path of the field that verification last found to differ.
	LastDifference atomic.Pointer[string]

	// Unwatched says that a load has made no query of a watcher's handle, and rested on nothing else.
	Unwatched atomic.Bool

	lastRecalled atomic.Uint32 // the Reason that the history's sample last gave
	routes       sync.Map      // of each route's *Part
	routeCount   atomic.Int32

	registry    *Registry
	attributes  []attribute.KeyValue
	loadOptions byResult
	stepOptions [len(steps)]byResult
}

// byResult holds the options of a histogram, which are made once.
type byResult struct{ ok, failed []metric.RecordOption }

func (r *byResult) of(failed bool) []metric.RecordOption {
	if failed {
		return r.failed
	}
	return r.ok
}

// NewMeter returns the meter of an entity, or with "" one for the work that belongs to none.
func (r *Registry) NewMeter(entity string) *Meter {
	m := &Meter{registry: r, attributes: r.attributes("lamina.entity", entity)}
	options := func(step remote.Step) byResult {
		with := func(result string) []metric.RecordOption {
			all := r.attributes("lamina.entity", entity, "lamina.step", string(step), "lamina.result", result)
			return []metric.RecordOption{metric.WithAttributes(all...)}
		}
		return byResult{with("ok"), with("error")}
	}
	m.loadOptions = options("")
	for i, step := range steps {
		m.stepOptions[i] = options(step)
	}
	return m
}

// LocalHit counts a read that the local tier answered. The address of a stack tells goroutines apart.
func (m *Meter) LocalHit() {
	var here byte
	m.localHits[uint64(uintptr(unsafe.Pointer(&here))>>11)*0x9e3779b97f4a7c15>>58].n.Add(1)
}

// Counts reads the counters.
func (m *Meter) Counts() Counts {
	var localHits uint64
	for i := range m.localHits {
		localHits += m.localHits[i].n.Load()
	}
	n := m.counts(localHits)
	load(cells[uint64](&n.table), cells[atomic.Uint64](&m.table))
	return n
}

// BackendCall implements remote.Observer. A round trip makes a span only inside a trace.
func (m *Meter) BackendCall(ctx context.Context, step remote.Step, start time.Time, took time.Duration, err error) {
	if step != remote.StepInvalidate {
		m.countTrip(step, took)
	}
	m.registry.backendTime.Record(ctx, took.Seconds(), m.stepOptions[slices.Index(steps[:], step)].of(err != nil)...)
	if trace.SpanContextFromContext(ctx).IsValid() {
		_, span := m.registry.tracer.Start(ctx, "lamina.backend."+string(step),
			trace.WithTimestamp(start), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(m.attributes...))
		endSpan(span, err != nil, trace.WithTimestamp(start.Add(took)))
	}
}

func (m *Meter) countTrip(step remote.Step, took time.Duration) {
	m.Trips.Add(1)
	if took >= slowTrip {
		m.SlowTrips.Add(1)
	}
	use := InLookups
	if step == remote.StepClaim || step == remote.StepStore {
		use = InFills
	}
	m.Time[use].Add(uint64(took))
}

// StartLoad counts a call of the loader for so many ids, and times and traces it until end.
func (m *Meter) StartLoad(ctx context.Context, ids int, a *Account) (_ context.Context, end func(failed bool)) {
	start := time.Now()
	m.Loads.Add(1)
	ctx, span := m.registry.tracer.Start(ctx, "lamina.load")
	if span.IsRecording() {
		span.SetAttributes(m.attributes...)
		span.SetAttributes(attribute.Int("lamina.ids", ids))
	}
	return ctx, func(failed bool) {
		if failed {
			m.LoadErrors.Add(1)
		}
		took := time.Since(start)
		m.LoadTimes[bucketOf(took)].Add(1)
		for _, p := range [...]*Part{&m.Part, a.part.Load()} {
			if p != nil {
				p.Time[InSource].Add(uint64(took))
				p.Records.Add(uint64(ids))
			}
		}
		m.registry.loadTime.Record(ctx, took.Seconds(), m.loadOptions.of(failed)...)
		endSpan(span, failed)
	}
}

// StartRefresh starts a trace of its own, linked to the read that set it off.
func (m *Meter) StartRefresh(ctx context.Context) (_ context.Context, end func()) {
	m.Refreshes.Add(1)
	ctx, span := m.registry.tracer.Start(ctx, "lamina.refresh",
		trace.WithNewRoot(), trace.WithLinks(trace.LinkFromContext(ctx)), trace.WithAttributes(m.attributes...))
	return ctx, func() { span.End() }
}

// endSpan leaves the error's text out: it may quote an id or a secret.
func endSpan(span trace.Span, failed bool, options ...trace.SpanEndOption) {
	if failed {
		span.SetStatus(codes.Error, "")
	}
	span.End(options...)
}
