package codec_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unique"

	"github.com/lamina/lamina/codec"
)

// The options must leave Msgpack comparable.
var _ = map[codec.Msgpack]bool{}

func TestLocksAreLeftOut(t *testing.T) {
	type guarded struct {
		sync.RWMutex
		mu   sync.Mutex
		once sync.Once `json:"-"`
		N    int
	}
	for _, c := range []codec.Codec{nil, codec.JSON{}, codec.Msgpack{Unexported: codec.Keep, JSONIgnored: codec.Keep}} {
		v := &guarded{N: 1}
		v.Lock()
		v.mu.Lock()
		v.once.Do(func() {})
		if got := served(t, c, v); !reflect.DeepEqual(got, &guarded{N: 1}) {
			t.Errorf("got %+v", got)
		}
	}
	if shape[guarded](t, nil) != shape[struct{ N int }](t, nil) {
		t.Error("a lock changed the shape")
	}

	type pointing struct{ mu, none *sync.Mutex }
	v := pointing{mu: new(sync.Mutex)}
	v.mu.Lock()
	first := served(t, nil, v)
	if second := plan[pointing](t, nil).Copy(first); !first.mu.TryLock() || !second.mu.TryLock() || first.none != nil {
		t.Error("each copy must have an open lock of its own, where the original had one")
	}
	refuses[pointing](t, codec.JSON{}, "field mu")
}

func TestLocations(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	summer := time.Date(2025, 7, 1, 0, 0, 0, 0, time.UTC)
	for want, payload := range map[*time.Location]string{
		time.UTC: "9300a0a3555443", time.Local: "9300a0a54c6f63616c", berlin: "9300a0ad4575726f70652f4265726c696e",
		time.FixedZone("CET", 3600): "93cd0e10a3434554a0", time.FixedZone("", -60): "93d0c4a0a0",
	} {
		if got := served(t, nil, want); got.String() != want.String() || summer.In(got).String() != summer.In(want).String() {
			t.Errorf("%v came back as %v", want, got)
		}
		if got := hex.EncodeToString(encode(t, nil, want)); got != payload {
			t.Errorf("%v is written as %s, want %s", want, got, payload)
		}
		wantChange(t, nil, want, "")
	}
	if served(t, nil, time.UTC) != time.UTC || served(t, nil, time.Local) != time.Local || served[*time.Location](t, nil, nil) != nil {
		t.Error("UTC, Local and nil must come back as themselves")
	}
	fails[*time.Location](t, nil, "\x93\x00\xa0\xadEurope/Nobody", "time/tzdata")
	refuses[*time.Location](t, codec.JSON{}, "codec.Msgpack")

	// A zone file with one rule, an offset of 60 seconds, under the name of a real location.
	file := "TZif" + strings.Repeat("\x00", 32) + "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x00\x00\x00\x3c\x00\x00" + "X\x00"
	homemade, err := time.LoadLocationFromTZData("Europe/Berlin", []byte(file))
	if err != nil {
		t.Fatal(err)
	}
	wantChange(t, nil, struct{ Zone *time.Location }{homemade}, "Zone")
}

type client struct{ log func() }

type account struct {
	client `json:"-"`
	Name   string
	loaded [2]bool
	extra  any
	hits   *atomic.Int64
}

func TestUnexportedFields(t *testing.T) {
	v := account{client{func() {}}, "a", [2]bool{true}, map[string]any{"n": 1}, new(atomic.Int64)}
	v.hits.Add(3)
	keep := codec.Msgpack{Unexported: codec.Keep, JSONIgnored: codec.Omit}
	want := v
	want.log = nil
	if got := served(t, keep, v); !reflect.DeepEqual(got, want) {
		t.Errorf("Keep gave %+v", got)
	}
	isolates(t, keep, v, func(v account) { v.hits.Add(1) })
	omit := codec.Msgpack{Unexported: codec.Omit}
	if got := served(t, omit, v); !reflect.DeepEqual(got, account{Name: "a"}) {
		t.Errorf("Omit gave %+v", got)
	}
	keeps(t, omit, struct{ page[int] }{page[int]{[]int{1}}})

	refuses[struct{ Body bytes.Buffer }](t, omit, "field Body has only unexported fields")
	refuses[struct{ Name unique.Handle[string] }](t, keep, "field Name", "one process")
	refuses[struct{ seen sync.Map }](t, keep, "field seen is a sync.Map")
	refuses[int](t, codec.Msgpack{Unexported: 9}, "Unexported")
	if got := served(t, keep, euro); got != euro {
		t.Error("Keep copied a pointer that its type's marshaler keeps by identity")
	}
}

func without(paths ...string) codec.Codec { return codec.Msgpack{LeaveOut: (*codec.Paths)(&paths)} }

func TestLeaveOut(t *testing.T) {
	type Base struct{ Token string }
	type person struct {
		Base
		Email string
	}
	type review struct {
		Author person
		Others map[string][]*person
	}
	full := person{Base{"t"}, "e"}
	v := review{full, map[string][]*person{"a": {&full}}}
	for path, want := range map[string][2]person{
		"Author.Email":      {{Base: full.Base}, full},
		"Others[][].Email":  {full, {Base: full.Base}},
		"Others.Token":      {full, {Email: "e"}},
		"Others.Base.Token": {full, {Email: "e"}},
		"*.Token":           {{Email: "e"}, {Email: "e"}},
		"*.Author.Base":     {{Email: "e"}, full},
	} {
		if got := served(t, without(" "+path+"\r\n"), v); got.Author != want[0] || *got.Others["a"][0] != want[1] {
			t.Errorf("without %q: got %v and %v", path, got.Author, got.Others["a"][0])
		}
	}
	if shape[person](t, without("Base")) != shape[struct{ Email string }](t, nil) {
		t.Error("a field that is left out changed the shape")
	}
	for _, path := range []string{"", "*", "*.", "email", "Author.Mail", "Author.Email.More", "*.Nothing"} {
		refuses[review](t, without(path), fmt.Sprintf("%q", path), "no field")
	}
	refuses[struct{ Body blob }](t, without("Body.data"), "own marshaler")
}

func TestLeaveOutBreaksABackReference(t *testing.T) {
	parent := &tree{Name: "parent", Next: &tree{Name: "sibling"}}
	parent.Children = []tree{{Name: "child", Next: parent}}
	rejects(t, nil, parent, "field Children.Next", "LeaveOut")
	got := served(t, without("Children[].Next"), parent)
	if got.Next.Name != "sibling" || got.Children[0].Name != "child" || got.Children[0].Next != nil {
		t.Errorf("got %+v", got)
	}
}

func TestRefusalListsEveryField(t *testing.T) {
	type part struct {
		Done chan int
		Sub  *part
	}
	type job struct {
		id, owner int
		Hash      string `json:"-"`
		Err       error
		Steps     []func()
		Undo      []func()
		Parts     []part
	}
	_ = job{id: 1, owner: 1}
	_, err := codec.For[job](nil)
	mentions(t, err, "5 problems",
		"field id is unexported and would be lost (likewise owner); set codec.Msgpack.Unexported",
		"field Hash is tagged", "field Err is an interface (error)", `&codec.Paths{"Err"}`,
		"field Steps[] is a func, which cannot be stored (likewise Undo[])", `&codec.Paths{"Steps", "Undo"}`,
		"field Parts[].Done is a chan", `&codec.Paths{"*.Done"}`, "Spec.LocalOnly")
	plan[job](t, codec.Msgpack{Unexported: codec.Keep, JSONIgnored: codec.Omit, LeaveOut: &codec.Paths{"Err", "Steps", "Undo", "*.Done"}})

	refuses[job](t, gobCodec{}, "codec.Keeper", `gob:"-"`)
	if _, err := codec.For[[]func()](nil); err == nil || strings.Contains(err.Error(), "LeaveOut") {
		t.Errorf("there is no field to leave out, yet: %v", err)
	}
}

// keeper takes responsibility for one type.
type keeper[T any] struct{ ownJSON }

func (keeper[T]) Keeps(t reflect.Type) bool { return t == reflect.TypeFor[T]() }

func TestKeeperTakesResponsibility(t *testing.T) {
	type foreign struct {
		Tags  []string
		Err   error
		cache map[string]int
	}
	c := keeper[foreign]{}
	v := map[string]foreign{"a": {Tags: []string{"x"}, cache: map[string]int{"x": 0}}}
	refuses[map[string]foreign](t, ownJSON{}, "Err", "cache")
	if got := served(t, c, v); got["a"].Tags[0] != "x" {
		t.Errorf("got %+v", got)
	}
	wantChange(t, c, v, "")
	isolates(t, c, v, func(v map[string]foreign) { v["a"].Tags[0] = "y" })
	refuses[struct {
		Kept foreign
		Run  func()
	}](t, c, "field Run")
	if shape[foreign](t, c) == shape[struct{ Tags []json.Number }](t, keeper[struct{ Tags []json.Number }]{}) {
		t.Error("the fields of a kept type are not in its shape")
	}
}
