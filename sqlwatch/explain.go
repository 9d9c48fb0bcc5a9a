package sqlwatch

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/lamina/lamina/sqlwatch/internal/plan"
	"github.com/lamina/lamina/sqlwatch/internal/track"
	"github.com/lamina/lamina/sqlwatch/internal/wrap"
)

// An Explanation says what a cached result depends on if its loader runs a statement.
type Explanation struct {
	Reads []TableRead // one for each way in which a table is read
	Uses  []string    // views and functions

	// Refusal says why such a result is not stored, and Remedy what would help. Both are empty if it is.
	Refusal, Remedy string
}

// A TableRead is one way in which a statement reads a table.
type TableRead struct {
	Table   string
	Key     []string // only rows with certain values in these columns count; with none, all rows do
	Via     string   // "owner", "join" or "foreign key", if the table is reached through another
	Columns []string // those that can affect the result
}

// String returns the tables and their keys, as in "feeds by user_id (owner), users by id", or else the refusal.
func (e Explanation) String() string {
	a := plan.Analysis{Refusal: e.Refusal}
	for _, read := range e.Reads {
		a.Reads = append(a.Reads, plan.Read(read))
	}
	return a.String()
}

// Explain says what a statement depends on, without running it. It is for a test that pins down that a
// query is cached, and by which keys. It needs Start to have succeeded. Only SQLite needs args.
func (w *Watcher) Explain(ctx context.Context, query string, args ...any) (Explanation, error) {
	conn, err := w.db.Conn(ctx)
	if err != nil {
		return Explanation{}, fmt.Errorf("sqlwatch: Explain: %w", err)
	}
	defer conn.Close()
	var found track.Explanation
	err = conn.Raw(func(driverConn any) (err error) {
		session := track.Of(w).NewSession(ctx, wrap.Direct{Conn: driverConn.(driver.Conn)})
		found, err = session.Explain(ctx, query, args)
		return err
	})
	if err != nil {
		return Explanation{}, fmt.Errorf("sqlwatch: Explain: %w", err)
	}
	e := Explanation{Uses: found.Uses(), Refusal: found.Refusal, Remedy: found.Remedy}
	for _, read := range found.Reads {
		e.Reads = append(e.Reads, TableRead(read))
	}
	return e, nil
}
