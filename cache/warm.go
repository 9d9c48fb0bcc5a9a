package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/lamina/lamina/internal/engine"
)

const (
	defaultWarmConcurrency = 8
	warmBatch              = 100
	maxWarmFailures        = 1000
)

// WarmOptions configure [Entity.Warm].
type WarmOptions struct {
	// Concurrency limits the calls of the loader that run at once. The default is 8.
	// Each call of LoadMany gets up to 100 ids.
	Concurrency int

	// Progress, if not nil, is called with the totals so far after each id or batch, one call at a time.
	Progress func(WarmProgress)
}

// WarmProgress counts the ids that Warm has dealt with.
type WarmProgress struct {
	Loaded   int // loaded and stored
	Skipped  int // there already
	NotFound int // absent from the source
	Failed   int // the load failed, or its result could not be stored
}

// A WarmReport is the outcome of [Entity.Warm].
type WarmReport[K comparable] struct {
	WarmProgress
	Errors map[K]error // why ids failed, for the first 1,000
}

var errNotStored = errors.New("the value was loaded but not stored; Cache.Stats counts the causes")

// Warm loads the ids that no tier has, for the dimension values in ctx. Run it from a new build
// before traffic moves to it. opts may be nil.
//
// It goes on after an id fails, and then returns an error that wraps the first failure. It stops
// early if ctx ends, a dimension is missing or the cache is closed. The report is valid in any case.
func (e *Entity[K, V]) Warm(ctx context.Context, ids iter.Seq[K], opts *WarmOptions) (WarmReport[K], error) {
	opts = cmp.Or(opts, new(WarmOptions))
	if ids == nil {
		return WarmReport[K]{}, errors.New("cache: Warm: ids is nil")
	}
	if opts.Concurrency < 0 {
		return WarmReport[K]{}, fmt.Errorf("cache: Warm: field Concurrency is %d; it may not be negative", opts.Concurrency)
	}
	w := warming[K, V]{table: e.table, progress: opts.Progress}
	size := 1
	if e.table.Batches() {
		size = warmBatch
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(cmp.Or(opts.Concurrency, defaultWarmConcurrency))
	var batch []K
	flush := func() {
		full := batch
		group.Go(func() error { return w.read(running, full) })
		batch = nil
	}
	for id := range ids {
		if running.Err() != nil {
			break
		}
		batch = append(batch, e.table.OwnID(id))
		if len(batch) == size {
			flush()
		}
	}
	if len(batch) > 0 && running.Err() == nil {
		flush()
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return w.report, err
	}
	if w.first != nil {
		return w.report, fmt.Errorf("cache: Warm: %d of the ids failed, the first with: %w", w.report.Failed, w.first)
	}
	return w.report, nil
}

type warming[K comparable, V any] struct {
	table    *engine.Table[K, V]
	progress func(WarmProgress)

	mu     sync.Mutex // guards what follows, and calls of progress
	report WarmReport[K]
	first  error
}

func (w *warming[K, V]) read(ctx context.Context, ids []K) error {
	err := w.load(ctx, ids)
	if err == nil && w.progress != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.progress(w.report.WarmProgress)
	}
	return err
}

// load counts the result of each id. An error means that the warming cannot go on.
func (w *warming[K, V]) load(ctx context.Context, ids []K) error {
	if w.table.Batches() {
		return w.table.ReadMany(ctx, ids, engine.Warming, w.count)
	}
	res, err := w.table.Read(ctx, ids[0], engine.Warming)
	if res.Source == engine.None && err != nil {
		return err
	}
	w.count(ids[0], &res, err)
	return nil
}

func (w *warming[K, V]) count(id K, res *engine.Result[V], err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.report
	switch {
	case errors.Is(err, ErrNotFound):
		r.NotFound++
	case err == nil && res.Stored:
		r.Loaded++
	case err == nil && (res.Source == engine.Local || res.Source == engine.Remote):
		r.Skipped++
	default:
		r.Failed++
		err = cmp.Or(err, errNotStored)
		if w.first == nil {
			w.first = err
			r.Errors = make(map[K]error)
		}
		if len(r.Errors) < maxWarmFailures {
			r.Errors[id] = err
		}
	}
}
