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

const keptWrites = 256

// writes holds the texts of the latest statements that wrote.
type writes struct {
	mu    sync.Mutex // guards what follows
	texts [keptWrites]string
	added int
}

// Wrote notes a statement that changed rows, from which the status page tells which columns change most.
// It does not wait, and leaves out a statement of over 8 KiB.
func (r *Registry) Wrote(sql string) {
	if w := &r.writes; len(sql) <= 8<<10 && w.mu.TryLock() {
		w.texts[w.added%keptWrites] = sql
		w.added++
		w.mu.Unlock()
	}
}

// Writes returns the latest texts that Wrote was given.
func (r *Registry) Writes() []string {
	w := &r.writes
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.texts[:min(w.added, keptWrites)])
}
