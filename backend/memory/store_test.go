package memory

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
)

type heard []string

func (h *heard) Changed(key string) { *h = append(*h, key) }
func (h *heard) Lost()              { *h = append(*h, "(lost)") }

func listening(s *Store) (*Backend, *heard) {
	b, h := s.Open(), new(heard)
	b.Listen(h)
	return b, h
}

func do(t *testing.T, b *Backend, kind backend.Kind, key string) backend.Op {
	t.Helper()
	ops := []backend.Op{{Kind: kind, Key: key, Value: []byte("v"), TTL: time.Minute}}
	b.Do(t.Context(), ops)
	if ops[0].Err != nil {
		t.Fatal(ops[0].Err)
	}
	return ops[0]
}

func TestPushIsImmediateAndOneShot(t *testing.T) {
	s := NewStore()
	watcher, got := listening(s)
	gone, afterClose := listening(s)
	writer := s.Open()
	do(t, writer, backend.Set, "k")
	do(t, watcher, backend.Watch, "k")
	do(t, watcher, backend.Watch, "k")
	do(t, gone, backend.Watch, "k")
	_ = gone.Close()
	if do(t, writer, backend.Watch, "k").Watched {
		t.Error("a handle with no listener claims to watch")
	}
	for _, kind := range []backend.Kind{backend.Extend, backend.Set, backend.Delete} {
		do(t, writer, kind, "k")
		if !slices.Equal(*got, heard{"k"}) || len(*afterClose) > 0 {
			t.Fatalf("after kind %d, the watcher heard %q and the closed handle %q", kind, *got, *afterClose)
		}
	}
}

func TestExpiredKeysAreFreedUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewStore()
		b, got := listening(s)
		for i := range 1000 {
			do(t, b, backend.Set, strconv.Itoa(i))
		}
		do(t, b, backend.Watch, "7")
		time.Sleep(time.Minute)
		if err := b.Ping(t.Context()); err != nil {
			t.Fatal(err)
		}
		if left := len(s.items) + len(s.byExpiry) + s.byUse.Len(); left != 0 || s.bytes != 0 {
			t.Errorf("%d references and %d bytes are left", left, s.bytes)
		}
		if !slices.Equal(*got, heard{"7"}) {
			t.Errorf("heard %q, want the expiry of 7", *got)
		}
	})
}

func TestFullStoreEvictsTheLeastRecentlyUsed(t *testing.T) {
	b, got := listening(NewStoreSize(2 * (itemOverhead + 2)))
	do(t, b, backend.Set, "a")
	do(t, b, backend.Set, "b")
	do(t, b, backend.Watch, "b")
	do(t, b, backend.Watch, "a")
	do(t, b, backend.Set, "c")
	if do(t, b, backend.Get, "b").OK || !slices.Equal(*got, heard{"b"}) {
		t.Errorf("b should be evicted and announced; heard %q", *got)
	}

	bad := []backend.Op{
		{Kind: backend.Set, Key: "a", Value: make([]byte, 1000), TTL: time.Minute},
		{Kind: backend.Extend, Key: "a"},
		{Key: "a"},
	}
	b.Do(t.Context(), bad)
	for i, op := range bad {
		if !errors.Is(op.Err, backend.ErrRefused) || op.OK {
			t.Errorf("bad operation %d: OK %v, error %v", i, op.OK, op.Err)
		}
	}
	if !do(t, b, backend.Get, "a").OK || !do(t, b, backend.Get, "c").OK {
		t.Error("a refused operation lost a key")
	}
}

func TestEveryListenerHears(t *testing.T) {
	b, first := listening(NewStore())
	second := new(heard)
	b.Listen(second)
	for _, kind := range []backend.Kind{backend.Set, backend.Watch, backend.Delete} {
		do(t, b, kind, "k")
	}
	if want := (heard{"k"}); !slices.Equal(*first, want) || !slices.Equal(*second, want) {
		t.Errorf("the listeners heard %q and %q, want %q each", *first, *second, want)
	}
}
