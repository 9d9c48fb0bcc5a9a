package plan

import (
	"context"
	"errors"
	"strings"
	"testing"
)

// A lateConn's context ends during its first statement. Like modernc's driver, it then reports that, although the
// statement has taken effect.
type lateConn struct {
	cancel     context.CancelFunc
	savepoints int
}

func (c *lateConn) Exec(ctx context.Context, sql string) error {
	switch {
	case strings.HasPrefix(sql, "SAVEPOINT"):
		c.savepoints++
	case strings.HasPrefix(sql, "RELEASE"):
		c.savepoints--
	}
	c.cancel()
	return ctx.Err()
}

func (c *lateConn) Query(ctx context.Context, _ string, _ ...any) ([][]string, error) {
	return nil, ctx.Err()
}

func TestACancelledAnalysisLeavesNoSavepointOnSQLite(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	conn := &lateConn{cancel: cancel}
	_, err := NewSQLite(watchedCatalog).Analyze(ctx, Session{Conn: conn}, `SELECT 1`, nil)
	if !errors.Is(err, context.Canceled) || conn.savepoints != 0 {
		t.Errorf("got %v, with %d savepoints open; want the context's error, and none", err, conn.savepoints)
	}
}
