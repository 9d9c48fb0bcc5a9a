package metrics

import (
	"maps"
	"slices"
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
