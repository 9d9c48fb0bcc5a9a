package statuspage

import (
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
)

// The history is a snapshot every five seconds, for five minutes.
const (
	snapshotEvery = 5 * time.Second
	maxSnapshots  = 61
)

type snapshot = metrics.Snapshot

// A monitor keeps the recent history of one cache.
type monitor struct {
	core *engine.Core
	hot  *hotKeys

	mu      sync.Mutex  // guards history
	history []*snapshot // the oldest first; never empty
}

// monitors holds the monitor of each open cache that has a page. A cache's pages share it, because
// a cache sends its sampled reads to one observer.
var monitors = struct {
	sync.Mutex
	of map[*engine.Core]*monitor
}{of: make(map[*engine.Core]*monitor)}

func monitorOf(core *engine.Core) (*monitor, error) {
	monitors.Lock()
	defer monitors.Unlock()
	if m := monitors.of[core]; m != nil {
		return m, nil
	}
	m := &monitor{core: core, hot: newHotKeys(core.SampleReads)}
	m.history = []*snapshot{m.core.Metrics.Snapshot()}
	forget := func() {
		monitors.Lock()
		defer monitors.Unlock()
		delete(monitors.of, core)
	}
	if !core.Every(snapshotEvery, m.record, forget) {
		return nil, cache.ErrClosed
	}
	monitors.of[core] = m
	return m, nil
}

func (m *monitor) record() {
	now := m.core.Metrics.Snapshot()
	m.hot.age()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.history = append(m.history, now); len(m.history) > maxSnapshots {
		m.history = slices.Delete(m.history, 0, 1)
	}
}

// untilNow returns the history, ending with a new snapshot.
func (m *monitor) untilNow() []*snapshot {
	m.mu.Lock()
	history := slices.Clone(m.history)
	m.mu.Unlock()
	now := m.core.Metrics.Snapshot()
	if last := len(history) - 1; last > 0 && now.At.Sub(history[last].At) < snapshotEvery/2 {
		history = history[:last] // a rate over so short a time would jump about
	}
	return append(history, now)
}
