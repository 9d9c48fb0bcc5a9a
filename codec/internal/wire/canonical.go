package wire

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

var errAlikeKeys = errors.New("two keys of a map are NaN, or are the same time; use other keys")

// AppendCanonical appends the one encoding that all values equal to the one at p have, or nothing for a zero value.
// The node must follow the rules of model.Query, and the value must have passed Check.
//
// It differs from Append in these ways, and is part of key names, so it never changes:
//   - A struct is a map of its fields that are not zero, by name. So a new field leaves the old values' bytes alone.
//   - The entries of a map are sorted by their keys' bytes.
//   - There is one zero and one NaN.
//   - A time in time.Local has a fixed zone with no name, since Local is not the same on every host.
func AppendCanonical(dst []byte, n *model.Node, p unsafe.Pointer, limit int) ([]byte, error) {
	b, zero, err := encoder{len(dst) + limit}.canonical(dst, n, p)
	if zero || err != nil {
		return dst, err
	}
	return b, nil
}

// DecodeCanonical reads into the zero value at p. data must have come from AppendCanonical, as no length is doubted.
func DecodeCanonical(data []byte, n *model.Node, p unsafe.Pointer) error {
	if len(data) == 0 {
		return nil
	}
	d := decoder{reader: reader{data: data}, credit: math.MaxInt, canonical: true}
	d.value(n, p)
	return d.finish()
}

func (e encoder) canonical(b []byte, n *model.Node, p unsafe.Pointer) (_ []byte, zero bool, err error) {
	switch n.Kind {
	case model.Float:
		b, zero = canonicalFloat(b, p, n.Size)
		return b, zero, nil
	case model.Complex:
		half := n.Size / 2
		b, re := canonicalFloat(appendArray(b, 2), p, half)
		b, im := canonicalFloat(b, unsafe.Add(p, half), half)
		return b, re && im, nil
	case model.Time:
		t := canonicalTime(*(*time.Time)(p))
		return appendTime(b, t), t.IsZero() && t.Location() == time.UTC, nil
	case model.Array:
		return e.canonicalRun(b, n.Elem, p, n.Len)
	case model.Struct:
		return e.canonicalStruct(b, n, p)
	case model.Slice, model.Map, model.Pointer, model.Interface:
		if *(*unsafe.Pointer)(p) == nil {
			return append(b, null), true, nil
		}
		b, err = e.canonicalReference(b, n, p)
		return b, false, err
	default:
		b, err = e.value(b, n, p)
		return b, n.At(p).IsZero(), err
	}
}

func (e encoder) canonicalReference(b []byte, n *model.Node, p unsafe.Pointer) (_ []byte, err error) {
	switch target := *(*unsafe.Pointer)(p); n.Kind {
	case model.Slice:
		b, _, err = e.canonicalRun(b, n.Elem, target, (*model.SliceHeader)(p).Len)
	case model.Map:
		return e.canonicalMap(b, n, p)
	case model.Pointer:
		if n.Elem.Nillable() {
			b = appendArray(b, 1)
		}
		b, _, err = e.canonical(b, n.Elem, target)
	default:
		v := n.Held(p)
		var m *model.Member
		m, err = n.Members.Of(v)
		if err == nil { // always by name, which the decoder takes for any type
			b, _, err = e.canonical(appendString(appendArray(b, 2), m.Name), m.Node, m.Unbox(v))
		}
	}
	return b, err
}

func canonicalFloat(b []byte, p unsafe.Pointer, size uintptr) (_ []byte, zero bool) {
	f, tag, nan := math.Float64frombits(load(p, size)), byte(real64), "\x7f\xf8\x00\x00\x00\x00\x00\x00"
	if size == 4 {
		f, tag, nan = float64(*(*float32)(p)), real32, "\x7f\xc0\x00\x00"
	}
	switch {
	case f == 0:
		return append(append(b, tag), make([]byte, size)...), true
	case math.IsNaN(f):
		return append(append(b, tag), nan...), false
	default:
		return appendFloat(b, p, size), false
	}
}

func canonicalTime(t time.Time) time.Time {
	if t.Location() == time.UTC {
		return t
	}
	abbreviation, offset := t.Zone()
	name := locationName(t)
	switch local := name == "Local"; {
	case offset == 0 && (local || name == "" && (abbreviation == "" || abbreviation == "UTC")):
		return t.UTC()
	case local:
		return t.In(time.FixedZone("", offset))
	default:
		return t
	}
}

func (e encoder) canonicalRun(b []byte, n *model.Node, p unsafe.Pointer, count int) ([]byte, bool, error) {
	b = appendArray(b, count)
	allZero := true
	var err error
	for i := 0; i < count && err == nil; i++ {
		var zero bool
		b, zero, err = e.canonical(b, n, n.Index(p, i))
		allZero = allZero && zero
		if err == nil {
			err = e.fits(b, 0)
		}
	}
	return b, allZero, err
}

func (e encoder) canonicalStruct(b []byte, n *model.Node, p unsafe.Pointer) (_ []byte, allZero bool, err error) {
	start, count := len(b), 0
	for i := range n.Fields {
		f, before := &n.Fields[i], len(b)
		var zero bool
		b, zero, err = e.canonical(appendString(b, f.Label), f.Node, unsafe.Add(p, f.Offset))
		if err != nil {
			return nil, false, model.InField(f.Name, err)
		}
		if zero {
			b = b[:before]
		} else {
			count++
		}
	}
	var head [5]byte
	return slices.Insert(b, start, appendCount(head[:0], fixMap, map16, count)...), count == 0, nil
}

func (e encoder) canonicalMap(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	type entry struct{ key, elem []byte }
	var entries []entry
	e.limit -= len(b) // each entry has a buffer of its own
	err := n.Entries(p, func(key, elem unsafe.Pointer) (err error) {
		var next entry
		next.key, _, err = e.canonical(nil, n.Key, key)
		if err == nil {
			next.elem, _, err = e.canonical(nil, n.Elem, elem)
		}
		entries = append(entries, next)
		e.limit -= len(next.key) + len(next.elem)
		if e.limit < 0 {
			return model.ErrTooLarge
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	b = appendMapStart(b, n, len(entries))
	for i, next := range entries {
		if i > 0 && bytes.Equal(next.key, entries[i-1].key) {
			return nil, errAlikeKeys
		}
		b = append(append(b, next.key...), next.elem...)
	}
	return b, nil
}

// fieldsByName reads a canonical struct, whose fields are in the node's order.
func (d *decoder) fieldsByName(n *model.Node, p unsafe.Pointer) {
	fields := n.Fields
	for count := d.count(fixMap, map16, "a struct"); count > 0 && d.err == nil; count-- {
		for label := d.raw(); fields[0].Label != string(label); {
			fields = fields[1:]
		}
		d.value(fields[0].Node, unsafe.Add(p, fields[0].Offset))
	}
}
