package model

import (
	"errors"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"
)

func build[T any](t *testing.T, rules Rules) *Node {
	t.Helper()
	n, err := Build(reflect.TypeFor[T](), rules)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

type list struct {
	Value int
	Next  *list
}

func TestWhatTheGraphSaysOfAType(t *testing.T) {
	type facts struct {
		kind              Kind
		parts             int
		deep, refs, lossy bool
	}
	rules := Rules{Tag: "msgpack"}
	for n, want := range map[*Node]facts{
		build[time.Time](t, rules):          {kind: Time, parts: 1},
		build[[4]byte](t, rules):            {kind: ByteArray, parts: 5},
		build[[]byte](t, rules):             {kind: Bytes, parts: 1, refs: true},
		build[[2]struct{ A int }](t, rules): {kind: Array, parts: 5},
		build[list](t, rules):               {kind: Struct, parts: 3, deep: true, refs: true},
		build[map[string]any](t, rules):     {kind: Map, parts: 1, deep: true, refs: true},
		build[[]big.Int](t, rules):          {kind: Slice, parts: 1, refs: true, lossy: true},
	} {
		if got := (facts{n.Kind, n.Parts, n.Deep, n.HasRefs(), n.Lossy()}); got != want {
			t.Errorf("%s: %+v, want %+v", n.Type, got, want)
		}
	}
}

func TestPathsAreReadAsPeopleTypeThem(t *testing.T) {
	fromRoot, everywhere := parsePaths([]string{" Lines[].Cost ", "*.config", ".Owner.Token"})
	if want := []path{{"Lines.Cost", 0}, {"Owner.Token", 2}}; !slices.Equal(fromRoot, want) {
		t.Errorf("from the root: %v, want %v", fromRoot, want)
	}
	if want := []path{{"config", 1}}; !slices.Equal(everywhere, want) {
		t.Errorf("everywhere: %v, want %v", everywhere, want)
	}
}

func TestCycleOfAnyLengthIsFoundWithinAFewTurns(t *testing.T) {
	n := build[list](t, Rules{})
	for length := 1; length <= 200; length++ {
		ring := make([]list, length)
		for i := range ring {
			ring[i].Next = &ring[(i+1)%length]
		}
		var c checker
		if err := c.value(n, unsafe.Pointer(&ring[0]), 0); !errors.Is(err, ErrTooDeep) || c.visits > 3*length+2 {
			t.Fatalf("a ring of %d: %v after %d visits", length, err, c.visits)
		}
		ring[length-1].Next = nil
		if err := n.Check(unsafe.Pointer(&ring[0]), 0); err != nil {
			t.Fatalf("a chain of %d: %v", length, err)
		}
	}
}

func TestMemberIsFoundByItsName(t *testing.T) {
	members := build[any](t, Rules{}).Members
	m, err := members.Of(map[string][]*int{})
	if err != nil || m.Name != "map[string][]*int" {
		t.Fatalf("got %+v, %v", m, err)
	}
	if other := build[any](t, Rules{}).Members.Named([]byte(m.Name)); other == nil || other.Type != m.Type {
		t.Errorf("another graph has %+v under that name", other)
	}
	if m := members.Named([]byte(strings.Repeat("[]", MaxWrappers+1) + "int")); m != nil {
		t.Errorf("a name beyond MaxWrappers gave %s", m.Type)
	}
}

func TestAdmittedNameDoesNotDependOnWhatCameBefore(t *testing.T) {
	name := func(values ...any) (name string) {
		members := build[any](t, Rules{Format: Query}).Members
		for _, v := range values {
			m, err := members.Of(v)
			if err != nil {
				t.Fatal(err)
			}
			name = m.Name
		}
		return name
	}
	if alone, later := name([]time.Month{}), name(time.May, []time.Month{}); alone != later {
		t.Errorf("%s alone, but %s after its element", alone, later)
	}
}

func TestTwoTypesOfOneNameAreNotConfused(t *testing.T) {
	members := build[any](t, Rules{Format: Query}).Members
	{
		type status int
		if _, err := members.Of(status(1)); err != nil {
			t.Fatal(err)
		}
	}
	type status uint
	if m, err := members.Of(status(1)); err == nil {
		t.Errorf("the second type was admitted as %s", m.Name)
	}
}

func TestLongPathKeepsItsStart(t *testing.T) {
	err := ErrTooDeep
	for range 100 {
		err = InField("Next", err)
	}
	err = InField("Head", err)
	field, _ := errors.AsType[*fieldError](err)
	if !strings.HasPrefix(field.path, "Head.Next.") || len(field.path) > maxPath+len("…") || !errors.Is(err, ErrTooDeep) {
		t.Errorf("got %v", err)
	}
}
