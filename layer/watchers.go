package layer

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/internal/rowtag"
)

// A Watcher turns a database's changes into invalidations.
type Watcher interface {
	// CatchUp returns when this instance serves nothing that was changed before the call.
	CatchUp(ctx context.Context)
	// Wake catches up if the watcher has stopped polling for want of reads. Otherwise it costs next to nothing.
	Wake(ctx context.Context)
}

// watchers are those of one cache.
type watchers struct {
	mu   sync.Mutex // guards writes to list
	list atomic.Pointer[[]Watcher]

	partial atomic.Int32 // how many do not see the changes of all their tables
}

func (ws *watchers) all() []Watcher {
	if list := ws.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (ws *watchers) change(edit func([]Watcher) []Watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list.Store(new(edit(slices.Clone(ws.all()))))
}

// AddWatcher has reads wake w, and CatchUpWatchers include it, until remove is called.
func (t *Tiers) AddWatcher(w Watcher) (remove func()) {
	t.watchers.change(func(list []Watcher) []Watcher { return append(list, w) })
	return func() {
		t.watchers.change(func(list []Watcher) []Watcher {
			return slices.DeleteFunc(list, func(other Watcher) bool { return other == w })
		})
	}
}

// CatchUpWatchers returns when this instance serves nothing that a watched database changed before the call.
func (t *Tiers) CatchUpWatchers(ctx context.Context) {
	for _, w := range t.watchers.all() {
		w.CatchUp(ctx)
	}
}

// wakeWatchers comes before a read judges entries that the mirror alone does not find valid.
func (t *Tiers) wakeWatchers(ctx context.Context) {
	for _, w := range t.watchers.all() {
		w.Wake(ctx)
	}
}

// NotePartialWatcher says that a watcher does not see the changes of all its tables, until end is called.
func (t *Tiers) NotePartialWatcher() (end func()) {
	t.watchers.partial.Add(1)
	return sync.OnceFunc(func() { t.watchers.partial.Add(-1) })
}

// AnyChangeKeys returns generations that any change to a watched table ends. There are none without a watcher.
// While one is partial, nothing that rests on them is served.
func (t *Tiers) AnyChangeKeys() []string {
	if t.watchers.partial.Load() > 0 {
		return []string{t.service.Tag(rowtag.Unwatched)}
	}
	keys := t.Mirror.DatabaseKeys()
	if len(keys) > 0 {
		keys = append(keys, t.tagsKey)
	}
	return keys
}
