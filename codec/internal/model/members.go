package model

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"unsafe"
)

// MaxWrappers is how many of "[]", "*" and "map[string]" the type in an interface may have, as in [][]float64.
// Go never frees a type, so payloads must not be able to name an endless number of them.
const MaxWrappers = 6

// builtIn has the types that any interface may hold unlisted. The names are in payloads, so they never change.
// A name that is added later makes only a miss in a build that lacks it. It needs a character that listedName
// does not allow, since users may have taken any other.
var builtIn = map[string]reflect.Type{
	"any": anyType, "bool": reflect.TypeFor[bool](), "string": stringType,
	"int": reflect.TypeFor[int](), "int8": reflect.TypeFor[int8](), "int16": reflect.TypeFor[int16](),
	"int32": reflect.TypeFor[int32](), "int64": reflect.TypeFor[int64](),
	"uint": reflect.TypeFor[uint](), "uint8": reflect.TypeFor[uint8](), "uint16": reflect.TypeFor[uint16](),
	"uint32": reflect.TypeFor[uint32](), "uint64": reflect.TypeFor[uint64](), "uintptr": reflect.TypeFor[uintptr](),
	"float32": reflect.TypeFor[float32](), "float64": reflect.TypeFor[float64](),
	"time.Time": timeType, "time.Duration": durationType,
	"json.Number": reflect.TypeFor[json.Number](), "json.RawMessage": reflect.TypeFor[json.RawMessage](),
	"url.Values": reflect.TypeFor[url.Values](),
	"netip.Addr": reflect.TypeFor[netip.Addr](), "netip.Prefix": reflect.TypeFor[netip.Prefix](),
	"[16]uint8": reflect.TypeFor[[16]byte](), // how pgx gives a UUID
}

// wrappers has what starts the name of a slice, a pointer and a map.
var wrappers = map[reflect.Kind]string{reflect.Slice: "[]", reflect.Pointer: "*", reflect.Map: "map[string]"}

// A Member is a type that an interface may hold.
type Member struct {
	*Node
	Name     string // in payloads
	wrappers int
}

// Members is the set of types that the interfaces in one graph may hold: the built-in ones, the listed ones,
// and slices, pointers and string-keyed maps of those. In a query, any type of plain data joins it at its first use.
// It is safe for concurrent use.
type Members struct {
	listed []*Member // by name
	// Object is map[string]any.
	Object *Member

	byType sync.Map // of reflect.Type to *Member. Copies read it, so it takes no lock.

	mu     sync.RWMutex // guards byName
	byName map[string]*Member
}

var listedName = regexp.MustCompile(`^[A-Za-z0-9_./-]{1,64}$`)

func checkListed(types map[string]reflect.Type) error {
	names := map[reflect.Type]string{}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		switch t := types[name]; {
		case !listedName.MatchString(name):
			return fmt.Errorf("Msgpack.Types has the name %q; "+
				"a name is 1 to 64 ASCII letters, digits, '_', '.', '/' and '-'", name)
		case builtIn[name] != nil:
			return fmt.Errorf("Msgpack.Types has the name %q, which is that of a built-in type; choose another", name)
		case t == nil:
			return fmt.Errorf("Msgpack.Types has nil for %q; give a value of the type, such as Card{} or (*Card)(nil)", name)
		case names[t] != "":
			return fmt.Errorf("Msgpack.Types has %s as both %q and %q; list it once", t, names[t], name)
		default:
			names[t] = name
		}
	}
	return nil
}

func (b *builder) iface(n *Node) {
	if t := n.Type; t.NumMethod() > 0 && !b.mayHold(t) {
		remedy := "use a concrete type"
		switch b.Format {
		case Msgpack:
			remedy = "list the types that it holds in codec.Msgpack.Types"
		case JSON, Custom:
			remedy = "use a concrete type, or codec.Msgpack with the types that it holds in Types"
		default:
		}
		n.refusal = b.refuse(fmt.Sprintf("is an interface (%s), so the type inside it would be lost", t), remedy)
		return
	}
	n.Kind = Interface
	// Many codecs give an int back as another type, and a query's interface may hold a type with a marshaler.
	n.lossy = b.Format == Custom || b.Format == Query
	if b.members == nil {
		b.members = &Members{byName: map[string]*Member{}}
		b.addMembers()
	}
	n.Members = b.members
}

// mayHold reports whether an interface with methods can hold a type that is known. In a query, that is one which
// holds an argument for a database.
func (b *builder) mayHold(t reflect.Type) bool {
	if b.Format == Query {
		return t.Implements(reflect.TypeFor[driver.Valuer]())
	}
	for _, listed := range b.Types {
		if has(listed, t) {
			return true
		}
	}
	return false
}

func (b *builder) addMembers() {
	s := b.members
	add := func(name string, t reflect.Type) *Member {
		m := &Member{Node: b.node(t, nil), Name: name}
		s.byName[name] = m
		s.byType.LoadOrStore(t, m)
		return m
	}
	for name, t := range builtIn {
		add(name, t)
	}
	s.Object = add("map[string]any", reflect.TypeFor[map[string]any]())
	s.Object.wrappers = 1
	for _, name := range slices.Sorted(maps.Keys(b.Types)) {
		s.listed = append(s.listed, add(name, b.Types[name]))
	}
}

// path stands for a listed type in shapes and refusals.
func (m *Member) path() string { return "(" + m.Name + ")" }

// IsLevel reports whether the member counts towards MaxDepth, as the slices, maps and pointers in it do anyway.
// Without that, structs could nest through their interfaces without limit.
func (m *Member) IsLevel() bool { return m.Deep && (m.Kind == Struct || m.Kind == Array) }

// Unbox returns the address of a copy of v, which has the member's type.
func (m *Member) Unbox(v any) unsafe.Pointer {
	p := reflect.New(m.Type)
	p.Elem().Set(reflect.ValueOf(v))
	return p.UnsafePointer()
}

// withMethods has the memory of every interface type that is not empty.
type withMethods interface{ method() }

// Held returns what the interface at p holds.
func (n *Node) Held(p unsafe.Pointer) any {
	if n.Type.NumMethod() == 0 {
		return *(*any)(p)
	}
	return *(*withMethods)(p)
}

// isScalar reports whether v is nil or one of the commonest members that have no parts.
func isScalar(v any) bool {
	switch v.(type) {
	case nil, string, float64, bool, int64, int:
		return true
	default:
		return false
	}
}

// Of returns the member for the type of v, which is not nil.
func (s *Members) Of(v any) (*Member, error) {
	if m := s.ofType(reflect.TypeOf(v)); m != nil {
		return m, nil
	}
	switch s.Object.rules.Format {
	case Query:
		return s.admit(reflect.TypeOf(v))
	case Msgpack:
		return nil, fmt.Errorf("an interface holds a %T, which is not listed; add it to codec.Msgpack.Types", v)
	default:
		return nil, fmt.Errorf("an interface holds a %T, which is not one of the built-in types; "+
			"convert it to one, or give the field that type", v)
	}
}

// admit makes t a member. Only the process that encoded a query decodes it, so the type need not be listed.
// Its name is the same in every build, whatever was admitted before.
func (s *Members) admit(t reflect.Type) (*Member, error) {
	b := newBuilder(*s.Object.rules)
	b.members = s
	n, err := b.build(t)
	if err != nil {
		return nil, fmt.Errorf("an interface holds a %s: %w", t, err)
	}
	m := &Member{Node: n, Name: "(" + qualifiedName(t) + ")", wrappers: MaxWrappers}
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.byName[m.Name]; other != nil && other.Type != t {
		return nil, fmt.Errorf("interfaces hold two types that are both named %s; rename one", t)
	}
	s.byName[m.Name] = m
	s.byType.Store(t, m)
	return m, nil
}

// qualifiedName is t.String, after the path of the package that declares t or its elements.
func qualifiedName(t reflect.Type) string {
	named := t
	for named.Name() == "" && wrappers[named.Kind()] != "" {
		named = named.Elem()
	}
	return named.PkgPath() + " " + t.String()
}

func (s *Members) ofType(t reflect.Type) *Member {
	if m, ok := s.byType.Load(t); ok {
		return m.(*Member)
	}
	if t.Name() != "" || wrappers[t.Kind()] == "" || t.Kind() == reflect.Map && t.Key() != stringType {
		return nil
	}
	elem := s.ofType(t.Elem())
	if elem == nil {
		return nil
	}
	m := s.wrap(t.Kind(), elem)
	if m != nil {
		s.byType.Store(t, m)
	}
	return m
}

// Named returns the member that a payload names, or nil.
func (s *Members) Named(name []byte) *Member { return s.named(name, 0) }

func (s *Members) named(name []byte, depth int) *Member {
	s.mu.RLock()
	m := s.byName[string(name)]
	s.mu.RUnlock()
	if m != nil || depth == MaxWrappers {
		return m
	}
	for kind, prefix := range wrappers {
		if rest, ok := bytes.CutPrefix(name, []byte(prefix)); ok {
			if elem := s.named(rest, depth+1); elem != nil {
				return s.wrap(kind, elem)
			}
		}
	}
	return nil
}

// wrap returns the member for a slice of, a pointer to, or a map of elem. It returns nil beyond MaxWrappers.
func (s *Members) wrap(kind reflect.Kind, elem *Member) *Member {
	if elem.wrappers == MaxWrappers {
		return nil
	}
	name := wrappers[kind] + elem.Name
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.byName[name]; m != nil {
		return m
	}
	n := &Node{Elem: elem.Node, Deep: elem.Deep, rules: elem.rules, lossy: elem.lossy, pointers: true}
	switch {
	case kind == reflect.Pointer:
		n.Kind, n.Type = Pointer, reflect.PointerTo(elem.Type)
	case kind == reflect.Map:
		n.Kind, n.Type, n.Key = Map, reflect.MapOf(stringType, elem.Type), s.byName["string"].Node
	case elem.isByte():
		n.Kind, n.Type = Bytes, reflect.SliceOf(elem.Type)
	default:
		n.Kind, n.Type = Slice, reflect.SliceOf(elem.Type)
	}
	n.Size = n.Type.Size()
	n.layOut()
	s.byName[name] = &Member{n, name, elem.wrappers + 1}
	return s.byName[name]
}
