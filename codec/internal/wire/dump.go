package wire

import (
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"
)

// MaxDumpDepth leaves room for a report around the value, under encoding/json's limit of 10,000.
const MaxDumpDepth = 9000

// Dump returns any msgpack value as JSON, without knowing its Go type. text appends a string or a bin.
func Dump(data []byte, text func(dst, data []byte) []byte) ([]byte, error) {
	d := dumper{reader: reader{data: data}, text: text}
	d.value(0)
	return d.out, d.finish()
}

type dumper struct {
	reader
	text func(dst, data []byte) []byte
	out  []byte
}

func (d *dumper) value(depth int) {
	if depth > MaxDumpDepth {
		d.fail(fmt.Errorf("it is nested more than %d deep", MaxDumpDepth))
	}
	tag := d.tag()
	switch {
	case d.err != nil:
	case tag == null:
		d.out = append(d.out, "null"...)
	case tag == boolNo, tag == boolYes:
		d.out = strconv.AppendBool(d.out, tag == boolYes)
	case tag == real32:
		d.float(float64(math.Float32frombits(uint32(d.number(2)))), 32)
	case tag == real64:
		d.float(math.Float64frombits(d.number(3)), 64)
	default:
		d.pos--
		d.sized(tag, depth)
	}
}

// sized writes a value whose tag, which is yet to be read, says how long it is.
func (d *dumper) sized(tag byte, depth int) {
	switch {
	case tag&0xf0 == fixMap, tag-map16 < 2:
		d.list("{}", d.count(fixMap, map16, "a map"), depth)
	case tag&0xf0 == fixArray, tag-array16 < 2:
		d.list("[]", d.array(), depth)
	case tag&0xe0 == fixStr, tag-str8 < 3, tag-bin8 < 3:
		d.out = d.text(d.out, d.raw())
	case tag-ext8 < 3, tag-fixExt1 < 5: // the codec writes no other extension
		d.out = strconv.AppendQuote(d.out, d.timestamp().UTC().Format(time.RFC3339Nano))
	default:
		v, minus := d.integer()
		if minus {
			d.out = append(d.out, '-')
			v = -v
		}
		d.out = strconv.AppendUint(d.out, v, 10)
	}
}

func (d *dumper) float(v float64, bits int) {
	text := strconv.FormatFloat(v, 'g', -1, bits)
	if math.IsNaN(v) || math.IsInf(v, 0) {
		text = strconv.Quote(text)
	}
	d.out = append(d.out, text...)
}

func (d *dumper) list(brackets string, count, depth int) {
	d.out = append(d.out, brackets[0])
	for i := 0; i < count && d.err == nil; i++ {
		if i > 0 {
			d.out = append(d.out, ',')
		}
		if brackets == "{}" {
			key := d.raw()
			if !utf8.Valid(key) {
				key = strconv.AppendQuote(nil, string(key))
			}
			d.out = append(d.text(d.out, key), ':')
		}
		d.value(depth + 1)
	}
	d.out = append(d.out, brackets[1])
}
