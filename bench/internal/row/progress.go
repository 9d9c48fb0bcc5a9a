package row

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	churnReadsPerSecond = 20 // on each instance
	churnDeadline       = 2 * time.Second
	churnStaleness      = time.Second
)

// A churn is one page that all instances read while it is invalidated faster than it loads.
type churn struct {
	title           string
	load            time.Duration
	products        int // that the page reads; with none, the page itself is written
	writesPerSecond int
}

var churns = []churn{
	{"A 100 ms page of 100 products, 30 writes a second", 100 * time.Millisecond, 100, 30},
	{"A 20 ms record, 100 writes a second", 20 * time.Millisecond, 0, 100},
}

// progress measures how long reads take while writers keep invalidating what they read.
func progress(t testserver.TB, size Size) (findings []Finding) {
	for _, c := range churns {
		for _, instances := range []int{4, 16, 50} {
			findings = append(findings, c.run(t, instances, 125*size.Turn))
		}
	}
	return findings
}

// A churnRun is one churn on one fleet. A page's value is the revision of each row that it shows.
type churnRun struct {
	churn
	revisions []atomic.Int64
	loads     atomic.Int64
	fleet     []churnInstance

	mu     sync.Mutex
	reads  []churnRead
	writes []churnWrite
}

type churnInstance struct {
	cache    *cache.Cache
	products *cache.Entity[int, int64]
	pages    *cache.Entity[int, []int64]
}

type churnRead struct {
	instance  int
	start     time.Time
	took      time.Duration
	revisions []int64 // nil if it failed
}

type churnWrite struct {
	instance, row int
	revision      int64
	invalidated   time.Time // when that returned
	queued        bool
}

func (c churn) run(t testserver.TB, instances int, length time.Duration) Finding {
	server := testserver.Redis(t)
	defer server.Stop()
	r := &churnRun{churn: c, revisions: make([]atomic.Int64, max(c.products, 1))}
	for range instances {
		in := r.start(t, server.URL())
		defer in.cache.Close()
		r.fleet = append(r.fleet, in)
	}

	// Calls come at random times, whether or not earlier ones have returned.
	var calls sync.WaitGroup
	random, reads := seeded(), instances*churnReadsPerSecond
	perSecond := reads + c.writesPerSecond
	for next, end := time.Now(), time.Now().Add(length); next.Before(end); {
		time.Sleep(time.Until(next))
		next = next.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / float64(perSecond)))
		instance, row := random.IntN(instances), random.IntN(len(r.revisions))
		if random.IntN(perSecond) < reads {
			calls.Go(func() { r.read(instance) })
		} else {
			calls.Go(func() { r.write(instance, row) })
		}
	}
	calls.Wait()
	if len(r.reads) == 0 || r.loads.Load() == 0 {
		t.Fatalf("%s: %d reads made %d loads", c.title, len(r.reads), r.loads.Load())
	}
	return r.finding()
}

func (r *churnRun) start(t testserver.TB, url string) (in churnInstance) {
	b, err := redis.Open(url, nil)
	must(t, err)
	in.cache, err = cache.New(cache.Config{
		Service: "catalog", Backend: b, LocalBytes: 4 << 20, MaxStaleness: churnStaleness, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	in.products, err = cache.Define(in.cache, cache.Spec[int, int64]{
		Name: "product", TTL: time.Hour,
		LoadMany: func(_ context.Context, rows []int) (map[int]int64, error) {
			revisions := make(map[int]int64, len(rows))
			for _, row := range rows {
				revisions[row] = r.revisions[row].Load()
			}
			return revisions, nil
		},
	})
	must(t, err)
	in.pages, err = cache.Define(in.cache, cache.Spec[int, []int64]{
		Name: "page", TTL: time.Hour,
		Load: func(ctx context.Context, _ int) ([]int64, error) {
			r.loads.Add(1)
			defer time.Sleep(r.load)
			if r.products == 0 {
				return []int64{r.revisions[0].Load()}, nil
			}
			products, err := in.products.GetMany(ctx, span(0, r.products))
			revisions := make([]int64, r.products)
			for row, revision := range products {
				revisions[row] = revision
			}
			return revisions, err
		},
	})
	must(t, err)
	await(t, "a connection", func() bool { return in.cache.Health(context.Background()) == nil })
	return in
}

func (r *churnRun) read(instance int) {
	ctx, cancel := context.WithTimeout(context.Background(), churnDeadline)
	defer cancel()
	start := time.Now()
	revisions, _ := r.fleet[instance].pages.Get(ctx, 0)
	read := churnRead{instance, start, time.Since(start), revisions}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reads = append(r.reads, read)
}

func (r *churnRun) write(instance, row int) {
	invalidate := r.fleet[instance].products.Invalidate
	if r.products == 0 {
		invalidate = r.fleet[instance].pages.Invalidate
	}
	revision := r.revisions[row].Add(1)
	queued := errors.Is(invalidate(context.Background(), row), cache.ErrQueued)
	write := churnWrite{instance, row, revision, time.Now(), queued}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, write)
}

// stale reports whether the read lacks a write whose invalidation had reached its instance.
func (r *churnRun) stale(read churnRead) bool {
	return slices.ContainsFunc(r.writes, func(w churnWrite) bool {
		age := read.start.Sub(w.invalidated)
		return read.revisions[w.row] < w.revision && (w.instance == read.instance && age > 0 || !w.queued && age > churnStaleness)
	})
}

func (r *churnRun) finding() Finding {
	var failed, stale int
	var loadTimes []float64
	for _, read := range r.reads {
		loadTimes = append(loadTimes, float64(read.took)/float64(r.load))
		if read.revisions == nil {
			failed++
		} else if r.stale(read) {
			stale++
		}
	}
	p99 := quantile(loadTimes, .99)
	return Finding{
		Title:  fmt.Sprintf("%s, %d instances", r.title, len(r.fleet)),
		Lamina: fmt.Sprintf("p99 %.1f loads' time; of %d reads %d failed, %d were stale, %d loaded", p99, len(r.reads), failed, stale, r.loads.Load()),
		Target: "p99 at most 5; none failed or stale", Holds: p99 <= 5 && failed == 0 && stale == 0,
	}
}
