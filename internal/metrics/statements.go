package metrics

import (
	"maps"
	"slices"
	"sync"
)

// A Statement is what a database handle knows of one SQL statement. It holds no argument's value.
type Statement struct {
	SQL    string      // as it was sent; the status page hides its literals
	Entity string      // the sqlcache that answers it, if any
	Reads  []TableRead // what its result depends on

	Refusal, Remedy string // why its result is never stored, and the change that would help
	Skipped         string // why sqlcache sends it straight to the database, if it does not pay
	Part            *Part  // its figures, or nil
}

// A TableRead is how a statement depends on one table.
type TableRead struct {
	Table   string   `json:"table"`
	Key     []string `json:"key,omitempty"` // none: the whole table
	Via     string   `json:"via,omitempty"` // where the key's values come from, if not from the statement
	Columns []string `json:"columns,omitempty"`
}

// AddStatements has the status page call list, until remove is called.
func (r *Registry) AddStatements(list func() []Statement) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statements[&list] = true
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.statements, &list)
	}
}

// Statements returns the statements of every handle.
func (r *Registry) Statements() (all []Statement) {
	r.mu.Lock()
	lists := slices.Collect(maps.Keys(r.statements))
	r.mu.Unlock()
	for _, list := range lists {
		all = append(all, (*list)()...)
	}
	return all
}

// An Update is what one UPDATE statement has set.
type Update struct {
	Table   string
	Columns []string
}

const keptUpdates = 256

// updates holds the latest ones.
type updates struct {
	mu     sync.Mutex // guards what follows
	latest [keptUpdates]Update
	added  int
}

// Wrote notes an update that has changed rows, from which the status page tells which columns change most.
// It keeps u.Columns, and drops the note rather than wait.
func (r *Registry) Wrote(u Update) {
	if !r.updates.mu.TryLock() {
		return
	}
	defer r.updates.mu.Unlock()
	r.updates.latest[r.updates.added%keptUpdates] = u
	r.updates.added++
}

// Updates returns the latest that Wrote was given.
func (r *Registry) Updates() []Update {
	r.updates.mu.Lock()
	defer r.updates.mu.Unlock()
	return slices.Clone(r.updates.latest[:min(r.updates.added, keptUpdates)])
}
