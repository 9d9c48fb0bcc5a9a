package model

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// anyDepth starts a path that applies in every struct.
const anyDepth = "*."

// A path is what remains of one of Rules.LeaveOut, seen from some type inside the value.
type path struct {
	names string // joined by dots
	index int    // in Rules.LeaveOut
}

// parsePaths returns the paths that start at the value, and those that start in any struct.
func parsePaths(texts []string) (fromRoot, everywhere []path) {
	for i, text := range texts {
		text = strings.TrimPrefix(strings.ReplaceAll(strings.TrimSpace(text), "[]", ""), ".")
		if names, ok := strings.CutPrefix(text, anyDepth); ok {
			everywhere = append(everywhere, path{names, i})
		} else {
			fromRoot = append(fromRoot, path{text, i})
		}
	}
	return fromRoot, everywhere
}

// follow reports whether a path ends at f, and returns the paths that lead on into it.
func (b *builder) follow(paths []path, owner reflect.Type, f reflect.StructField) (ends bool, inside []path) {
	for _, p := range slices.Concat(paths, b.everywhere) {
		name, rest, more := strings.Cut(p.names, ".")
		switch named, ok := owner.FieldByName(name); {
		case !ok || named.Index[0] != f.Index[0]:
		case len(named.Index) > 1: // it is promoted from f
			if !slices.Contains(b.everywhere, p) {
				inside = append(inside, p)
			}
		case more:
			inside = append(inside, path{rest, p.index})
		default:
			ends = true
			b.followed[p.index] = true
		}
	}
	return ends, inside
}

func (b *builder) fields(n *Node, paths []path) {
	n.Kind = Struct
	n.leftOut = isLock(n.Type)
	if n.leftOut {
		return
	}
	for f := range n.Type.Fields() {
		if f.Name == "_" || !f.IsExported() && f.Type.Size() == 0 {
			continue
		}
		listed, inside := b.follow(paths, n.Type, f)
		stored, why := b.stores(n.Type, f)
		switch {
		case listed, !stored && why == nil:
			n.leftOut = true
		case why != nil:
			n.Fields = append(n.Fields, Field{Name: f.Name, Node: &Node{Type: f.Type, refusal: why}})
		default:
			n.Fields = append(n.Fields, Field{
				Name: f.Name, Offset: f.Offset, Node: b.node(f.Type, inside), Label: label(n.Type, f), tag: b.shapeTag(f),
			})
		}
	}
	exported, unexported := b.visibility(n.Type)
	if b.Unexported == Omit && len(n.Fields) == 0 && unexported && !exported {
		n.refusal = b.refuse("has only unexported fields, so nothing of it would be stored", "set Unexported to codec.Keep")
	}
	switch b.Format {
	case JSON:
		n.refusal = checkJSONNames(n.Type, "", map[string]string{}, map[reflect.Type]bool{})
	case Query:
		sortByLabel(n.Fields)
	default:
	}
}

// sortByLabel makes the order in which fields are declared not matter. Embedded structs are numbered first.
func sortByLabel(fields []Field) {
	embedded := 0
	for i := range fields {
		if fields[i].Label == embeddedLabel {
			embedded++
			fields[i].Label = fmt.Sprintf("(%d)", embedded)
		}
	}
	slices.SortStableFunc(fields, func(a, b Field) int { return strings.Compare(a.Label, b.Label) })
}

// stores reports whether a field is stored or is left out on purpose. One that would be dropped unasked is refused.
func (b *builder) stores(owner reflect.Type, f reflect.StructField) (bool, *refusal) {
	_, tagged := f.Tag.Lookup(b.Tag)
	jsonIgnored := b.Format == Msgpack && !tagged && f.Tag.Get("json") == "-"
	switch {
	case b.Format == memory:
		return true, nil
	case b.leavesOut(f), isLock(f.Type):
		return false, nil
	case b.Format == Msgpack && isLock(indirect(f.Type)):
		return true, nil // as a pointer to a new lock, since a nil one would panic
	case b.Unexported == Omit && !f.IsExported() && (jsonIgnored || !embedsExported(f)):
		return false, nil
	case jsonIgnored && b.JSONIgnored == Refuse:
		return false, &refusal{
			problem: "is tagged `json:\"-\"`, so it may be a secret",
			remedy: fmt.Sprintf("add `msgpack:\"-\"` to leave it out or `msgpack:%q` to store it, "+
				"or set codec.Msgpack.JSONIgnored", f.Name),
		}
	case f.IsExported(), b.Unexported == Keep, embedsStruct(f) && (b.Format == Msgpack || f.Type.Kind() == reflect.Struct):
		return true, nil
	}
	remedy := fmt.Sprintf("export it, or give %s its own MarshalBinary and UnmarshalBinary", owner)
	switch b.Format {
	case Msgpack:
		remedy = "set codec.Msgpack.Unexported to codec.Keep or codec.Omit, or " + remedy
	case JSON:
		remedy = fmt.Sprintf("use codec.Msgpack with Unexported set, or export it, "+
			"or give %s its own MarshalJSON and UnmarshalJSON", owner)
	default:
	}
	return false, b.refuse("is unexported and would be lost", remedy)
}

// leavesOut reports whether a field's tags ask for it to be left out.
func (r *Rules) leavesOut(f reflect.StructField) bool {
	tag, tagged := f.Tag.Lookup(r.Tag)
	if r.Format != Msgpack {
		return tag == "-"
	}
	return tag == "-" || strings.HasPrefix(tag, "-,") || !tagged && r.JSONIgnored == Omit && f.Tag.Get("json") == "-"
}

// embedsExported reports whether f embeds a struct that may give its owner exported fields.
func embedsExported(f reflect.StructField) bool {
	return embedsStruct(f) && slices.ContainsFunc(reflect.VisibleFields(indirect(f.Type)), reflect.StructField.IsExported)
}

var lockTypes = []reflect.Type{
	reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.Once](),
}

// isLock reports whether t holds no data, only the state of the goroutines that use one copy of a value.
func isLock(t reflect.Type) bool { return slices.Contains(lockTypes, t) }

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func embedsStruct(f reflect.StructField) bool {
	return f.Anonymous && indirect(f.Type).Kind() == reflect.Struct
}

const embeddedLabel = "(embedded)"

// label names a field in the shape. An embedded struct is named for its type, and renaming a type must not change
// the shape, so it goes unnamed unless only its name tells it from a sibling.
func label(owner reflect.Type, f reflect.StructField) string {
	if !embedsStruct(f) {
		return f.Name
	}
	for other := range owner.Fields() {
		if other.Anonymous && other.Name != f.Name && indirect(other.Type).ConvertibleTo(indirect(f.Type)) {
			return f.Name
		}
	}
	return embeddedLabel
}

func (b *builder) shapeTag(f reflect.StructField) string {
	tag := f.Tag.Get(b.Tag)
	switch b.Format {
	case Msgpack:
		tag, _, _ = strings.Cut(tag, ",") // no option changes an array
	case Custom:
		tag = string(f.Tag) // which tags it reads is not known
	default:
	}
	if tag == "" {
		return ""
	}
	return " tag " + strconv.Quote(tag)
}
