package metrics

import (
	"fmt"
	"maps"
	"time"
)

// A Watcher holds the figures of a watcher, which turns a database's changes into invalidations.
type Watcher struct {
	Lag     time.Duration // the age of the oldest change that has not been relayed
	Backlog int64         // changes that wait
	Relayed uint64        // changes that this instance has delivered
	Err     error         // its present problems, or nil
}

// AddWatcher reports a watcher's figures until remove is called. It fails if the name is taken.
func (r *Registry) AddWatcher(name string, figures func() Watcher) (remove func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers[name] != nil {
		return nil, fmt.Errorf("the cache already has a watcher named %q; give each its own Options.Name", name)
	}
	r.watchers[name] = figures
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, name)
	}, nil
}

// Watchers returns the figures of every watcher, by name.
func (r *Registry) Watchers() map[string]Watcher {
	r.mu.Lock()
	watchers := maps.Clone(r.watchers)
	r.mu.Unlock()
	all := make(map[string]Watcher, len(watchers))
	for name, figures := range watchers {
		all[name] = figures()
	}
	return all
}
