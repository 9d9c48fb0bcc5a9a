package result

import (
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"testing"
	"time"
)

// A source has one column, and ends with err.
type source struct {
	values []driver.Value
	err    error
	closed bool
}

func (*source) Columns() []string { return []string{"a"} }

func (s *source) Close() error {
	s.closed = true
	return nil
}

func (s *source) Next(dest []driver.Value) error {
	if len(s.values) == 0 {
		return s.err
	}
	dest[0], s.values = s.values[0], s.values[1:]
	return nil
}

func show(rows driver.Rows) (text string) {
	for row := make([]driver.Value, 1); ; {
		if err := rows.Next(row); err != nil {
			return text + err.Error()
		}
		text += fmt.Sprintf("%T %#[1]v %[1]v\n", row[0])
	}
}

var at = time.Unix(1e9, 5)

var values = []driver.Value{
	nil, true, false, int64(math.MinInt64), math.Copysign(0, -1), "", "\xff", []byte(nil), []byte{}, []byte{0},
	at, at.UTC(), at.In(time.FixedZone("", -90)), at.In(time.FixedZone("CET", 3600)), time.Time{},
}

// stored is what every later release must still read, as long as Shape is the same.
const stored = "0202610018696e74657266616365207b7d0000000000020104ffffffffffffffffff0105ffffffffffffffffff010600" +
	"0602ff0307000702000980a8d6b9070a0880a8d6b9070a0a80a8d6b9070ab301000a80a8d6b9070aa0380643455408ff" +
	"db8ff9ce0300"

func TestTheStoredForm(t *testing.T) {
	recorded, _, err := Record(&source{values: values, err: io.EOF}, 1000, false)
	if got := hex.EncodeToString([]byte(recorded)); got != stored || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	data, _ := hex.DecodeString(stored)
	parsed, err := Parse(data)
	if got, want := show(parsed.Rows()), show(&source{values: values, err: io.EOF}); got != want || err != nil {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
}

func TestARecordingThatStopsLosesNothing(t *testing.T) {
	failure := errors.New("division by zero")
	for want, s := range map[error]source{
		ErrTooLarge:    {values: []driver.Value{"a", string(make([]byte, 99)), "c"}, err: io.EOF},
		ErrUnknownType: {values: []driver.Value{"a", float32(1), "c"}, err: failure},
		failure:        {values: values[:4], err: failure},
	} {
		all := show(new(s))
		_, rest, err := Record(&s, 100, false)
		if got := show(rest); got != all || !errors.Is(err, want) || rest.Close() != nil || !s.closed {
			t.Errorf("got %v, closed %v, and\n%s\nwant %v and\n%s", err, s.closed, got, want, all)
		}
	}
}

// A scanningSource has an array, which it scans itself.
type scanningSource struct{ source }

func (*scanningSource) NextRow() error { return io.EOF }

func (*scanningSource) ColumnTypeDatabaseTypeName(int) string { return "_INT8" }

func TestWhatOnlyTheDriverCanScanIsLeftToIt(t *testing.T) {
	s := &scanningSource{source{err: io.EOF}}
	if _, rest, err := Record(s, 100, false); rest != driver.Rows(s) || !errors.Is(err, ErrUnknownType) {
		t.Errorf("got %T and %v", rest, err)
	}
}

func TestSameRowsIgnoresOnlyTheOrder(t *testing.T) {
	of := func(values ...driver.Value) Result {
		recorded, _, _ := Record(&source{values: values, err: io.EOF}, 1000, false)
		return recorded
	}
	if !SameRows(of("a", nil), of(nil, "a")) || SameRows(of("a", "a", "b"), of("a", "b", "b")) {
		t.Error("it does not compare rows as a bag")
	}
}

func FuzzParse(f *testing.F) {
	data, _ := hex.DecodeString(stored)
	for n := range len(data) + 1 {
		f.Add(data[:n])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := Parse(data)
		if err != nil {
			return
		}
		rows := parsed.Rows()
		for row := make([]driver.Value, len(rows.Columns())); rows.Next(row) == nil; {
			if rows.in.failed {
				t.Fatal("Parse accepted what cannot be read")
			}
		}
	})
}
