package sqlcache

import (
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"testing"
	"time"
)

func digest(args ...any) (id, bool) {
	var named []driver.NamedValue
	for _, arg := range args {
		named = append(named, driver.NamedValue{Value: arg})
	}
	return idOf(&statement{digest: sha256.Sum256([]byte("SELECT 1"))}, "baseline", named)
}

func TestIDsAreAStoredFormat(t *testing.T) {
	got, _ := digest(nil, 1, uint8(2), 1.5, true, "a", []byte("b"), []string{"c"}, new(3), map[string]any{"d": 4, "e": nil},
		time.Unix(1e9, 1).UTC(), sql.NullInt64{Int64: 5, Valid: true})
	if text := fmt.Sprintf("%x", got); text != "4e98c6201525b584f5bc95ff9622de69" {
		t.Errorf("the id is %s", text)
	}
}

func TestArgumentsThatCannotBeToldApartHaveNoID(t *testing.T) {
	cycle := []any{nil}
	cycle[0] = cycle
	for _, arg := range []any{struct{ a int }{}, func() {}, map[int]int{}, []any{make(chan int)}, cycle} {
		if _, ok := digest(arg); ok {
			t.Errorf("a %T has an id", arg)
		}
	}
}

func TestTheNumberOfStatementsIsBounded(t *testing.T) {
	var s statements
	s.init()
	admitted := 0
	for i := range 10 * newStatementsBurst {
		if s.find(fmt.Sprint("SELECT ", i)) != nil {
			admitted++
		}
	}
	s.find("SELECT 'twice'")
	if admitted > newStatementsBurst || s.find("SELECT 'twice'") == nil {
		t.Errorf("%d texts that never came back were admitted, or one that did was not", admitted)
	}
	for i := range 2 * maxStatements {
		s.add(&statement{text: fmt.Sprint(i)})
	}
	if n := len(s.list("sql")); n != maxStatements {
		t.Errorf("it holds %d statements, want %d", n, maxStatements)
	}
}
