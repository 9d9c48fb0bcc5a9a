package statuspage

import (
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// The history is a snapshot every five seconds, for five minutes.
const (
	snapshotEvery = 5 * time.Second
	maxSnapshots  = 61
)

// A source is what a monitor needs of a cache, besides its counts and its entities.
type source interface {
	// Every calls tick at each interval until the cache closes, and then done. It reports false if it has closed.
	Every(interval time.Duration, tick, done func()) bool
	// SampleReads has observe called for that share of the reads.
	SampleReads(share float64, observe func(inspect.Sample))
}

// A monitor keeps the recent history of one cache.
type monitor struct {
	metrics *metrics.Registry
	catalog *inspect.Catalog
	hot     *hotKeys

	mu      sync.Mutex          // guards history
	history []*metrics.Snapshot // the oldest first; never empty
}

// monitors holds the monitor of each open cache that has a page. A cache's pages share it, because
// a cache sends its sampled reads to one observer.
var monitors = struct {
	sync.Mutex
	of map[source]*monitor
}{of: make(map[source]*monitor)}

func monitorOf(source source, registry *metrics.Registry, catalog *inspect.Catalog) (*monitor, error) {
	monitors.Lock()
	defer monitors.Unlock()
	if m := monitors.of[source]; m != nil {
		return m, nil
	}
	m := &monitor{metrics: registry, catalog: catalog, hot: newHotKeys(source)}
	m.history = []*metrics.Snapshot{registry.Snapshot()}
	forget := func() {
		monitors.Lock()
		defer monitors.Unlock()
		delete(monitors.of, source)
	}
	if !source.Every(snapshotEvery, m.record, forget) {
		return nil, cache.ErrClosed
	}
	monitors.of[source] = m
	return m, nil
}

func (m *monitor) record() {
	now := m.metrics.Snapshot()
	m.hot.age()
	for _, e := range now.Entities {
		for _, route := range e.Meter.Routes() {
			route.Counts() // values its hits at the same moments as the entity's
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, before := range m.history[len(m.history)-1].Entities {
		if e := now.Entities[name]; e != nil && *e == *before {
			now.Entities[name] = before // an idle entity takes no more memory
		}
	}
	m.metrics.Problems(now) // so that a later visitor sees those of the last minute, and not since the last visit
	m.history = append(m.history, now)
	if len(m.history) > maxSnapshots {
		m.history = slices.Delete(m.history, 0, 1)
	}
}

// untilNow returns the history, ending with a new snapshot.
func (m *monitor) untilNow() []*metrics.Snapshot {
	m.mu.Lock()
	history := slices.Clone(m.history)
	m.mu.Unlock()
	now := m.metrics.Snapshot()
	if last := len(history) - 1; last > 0 && now.At.Sub(history[last].At) < snapshotEvery/2 {
		history = history[:last] // a rate over so short a time would jump about
	}
	return append(history, now)
}
