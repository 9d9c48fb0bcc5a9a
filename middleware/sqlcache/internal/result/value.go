package result

import (
	"database/sql/driver"
	"encoding/binary"
	"math"
	"strings"
	"sync"
	"time"
)

// The byte before each value.
const (
	isNull = iota
	isFalse
	isTrue
	isNilBytes
	isInteger   // a number
	isFloat     // a number, with its bits
	isString    // a text
	isBytes     // a text
	isUTCTime   // seconds and nanoseconds
	isLocalTime // the same
	isFixedTime // those, the offset, and the zone's name
	isNamedTime // those, the offset, and the location's name
)

// appendRow leaves data as it was if it fails.
func appendRow(data []byte, row []driver.Value, limit int) ([]byte, error) {
	for _, value := range row {
		switch v := value.(type) {
		case nil:
			data = append(data, isNull)
		case bool:
			data = append(data, either(v, isTrue, isFalse))
		case int64:
			data = binary.AppendVarint(append(data, isInteger), v)
		case float64:
			data = binary.AppendVarint(append(data, isFloat), int64(math.Float64bits(v)))
		case string:
			if len(v) > limit {
				return nil, ErrTooLarge
			}
			data = appendText(append(data, isString), v)
		case []byte:
			if len(v) > limit {
				return nil, ErrTooLarge
			}
			data = append(data, either(v == nil, isNilBytes, isBytes))
			if v != nil {
				data = appendText(data, v)
			}
		case time.Time:
			data = appendTime(data, v)
		default:
			return nil, ErrUnknownType
		}
		if len(data) > limit {
			return nil, ErrTooLarge
		}
	}
	return data, nil
}

func either(condition bool, yes, no byte) byte {
	if condition {
		return yes
	}
	return no
}

func appendText[T string | []byte](data []byte, text T) []byte {
	return append(binary.AppendVarint(data, int64(len(text))), text...)
}

func appendTime(data []byte, t time.Time) []byte {
	zone, offset := t.Zone()
	start, end := t.ZoneBounds()
	name := t.Location().String()
	kind := either(zone == name && start.IsZero() && end.IsZero(), isFixedTime, isNamedTime)
	switch t.Location() {
	case time.UTC:
		kind = isUTCTime
	case time.Local:
		kind = isLocalTime
	}
	data = binary.AppendVarint(append(data, kind), t.Unix())
	data = binary.AppendVarint(data, int64(t.Nanosecond()))
	if kind == isUTCTime || kind == isLocalTime {
		return data
	}
	return appendText(binary.AppendVarint(data, int64(offset)), name)
}

// A reader takes a Result apart. Past a fault it gives zeros.
type reader struct {
	rest   string
	failed bool
}

func (in *reader) take(n int64) string {
	if n < 0 || n > int64(len(in.rest)) {
		in.failed = true
		return ""
	}
	taken := in.rest[:n]
	in.rest = in.rest[n:]
	return taken
}

func (in *reader) number() int64 {
	n, size := binary.Varint([]byte(in.rest[:min(len(in.rest), binary.MaxVarintLen64)]))
	if size <= 0 {
		in.failed = true
		return 0
	}
	in.rest = in.rest[size:]
	return n
}

func (in *reader) text() string { return in.take(in.number()) }

func (in *reader) kind() byte {
	if kind := in.take(1); kind != "" && kind[0] <= isNamedTime {
		return kind[0]
	}
	in.failed = true
	return isNull
}

func (in *reader) value() driver.Value {
	switch kind := in.kind(); kind {
	case isNull:
		return nil
	case isFalse, isTrue:
		return kind == isTrue
	case isNilBytes:
		return []byte(nil)
	case isInteger:
		return in.number()
	case isFloat:
		return math.Float64frombits(uint64(in.number()))
	case isString:
		return in.text()
	case isBytes:
		return []byte(in.text())
	case isUTCTime:
		return time.Unix(in.number(), in.number()).UTC()
	case isLocalTime:
		return time.Unix(in.number(), in.number())
	default:
		return time.Unix(in.number(), in.number()).In(location(kind, int(in.number()), in.text()))
	}
}

// skipValue is value without the work of making it.
func (in *reader) skipValue() {
	switch in.kind() {
	case isInteger, isFloat:
		in.number()
	case isString, isBytes:
		in.text()
	case isUTCTime, isLocalTime:
		in.number()
		in.number()
	case isFixedTime, isNamedTime:
		in.number()
		in.number()
		in.number()
		in.text()
	}
}

// locations holds those of the system's that results have named.
var locations sync.Map

func location(kind byte, offset int, name string) *time.Location {
	if kind == isNamedTime {
		if known, ok := locations.Load(name); ok {
			return known.(*time.Location)
		}
		name = strings.Clone(name) // or the map would keep the whole result
		if loaded, err := time.LoadLocation(name); err == nil {
			locations.Store(name, loaded)
			return loaded
		}
	}
	return time.FixedZone(name, offset)
}
