package ambient

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type (
	stamp  time.Time
	member struct {
		sync.RWMutex
		Name   string
		roles  []string
		joined stamp
		extra  map[string]any
		boss   *member
		log    *slog.Logger
	}
	bag struct {
		mu    sync.RWMutex
		items map[int]int
	}
)

func mustDigest(t *testing.T, value any) Digest {
	t.Helper()
	digest, _, err := digestOf(value, false)
	if err != nil {
		t.Fatalf("%T: %v", value, err)
	}
	return digest
}

// Entries in the backend hold digests. If these change, old and new builds miss each other's entries.
func TestGoldenDigests(t *testing.T) {
	for want, value := range map[string]any{
		"86a6ecc8a7546efdfa489d8d4011b8a8": "ann",
		"f9c0946f37ff386c123a927dc0afdc7f": &member{
			Name: "ann", roles: []string{"admin"}, joined: stamp(time.Unix(1e9, 5).UTC()),
			extra: map[string]any{"a": 1.5, "b": true, "c": -7, "d": nil},
		},
	} {
		if got := mustDigest(t, value); hex.EncodeToString(got[:]) != want {
			t.Errorf("%T: got %x, want %s", value, got, want)
		}
	}
}

func TestDigestsAreEqualOnlyForEqualValues(t *testing.T) {
	now := time.Now()
	values := func() []any {
		return []any{
			"1", 1, int64(1), uint(1), 1.0, 1i, true, false, []byte("1"), [1]byte{'1'},
			[]string(nil), []string{}, []string{"a", "b"}, []string{"ab", ""}, []string{"b", "a"},
			(*member)(nil), member{}, &member{}, member{Name: "a"}, member{roles: []string{"a"}},
			member{boss: &member{}}, member{boss: &member{Name: "a"}}, member{joined: stamp(now)},
			&member{extra: map[string]any{"a": 1, "b": 2, "c": member{}}},
			&member{extra: map[string]any{"a": 2, "b": 1, "c": member{}}},
			now, now.Add(1), now.In(time.FixedZone("a", 60)), now.In(time.FixedZone("b", 60)),
			time.FixedZone("a", 60), time.FixedZone("a", 120), (*time.Location)(nil),
			netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), sql.NullTime{Time: now},
			&bag{items: map[int]int{1: 1}}, &bag{items: map[int]int{1: 2}}, wrapperspb.String("a"), wrapperspb.String("b"),
		}
	}
	seen, again := make(map[Digest]int), values()
	for i, value := range values() {
		digest := mustDigest(t, value)
		if other, ok := seen[digest]; ok {
			t.Errorf("values %d and %d have one digest", other, i)
		}
		seen[digest] = i
		if mustDigest(t, again[i]) != digest {
			t.Errorf("value %d has two digests", i)
		}
	}
}

func TestADigestLeavesOutWhatIsNoData(t *testing.T) {
	now, sent := time.Now(), wrapperspb.String("a")
	if _, err := proto.Marshal(sent); err != nil {
		t.Fatal(err)
	}
	for name, pair := range map[string][2]any{
		"the monotonic clock":   {now, now.Round(0)},
		"a logger":              {member{}, member{log: slog.Default()}},
		"protobuf's own fields": {sent, wrapperspb.String("a")},
	} {
		if mustDigest(t, pair[0]) != mustDigest(t, pair[1]) {
			t.Errorf("%s changes the digest", name)
		}
	}
}

func TestWhatHasNoDigest(t *testing.T) {
	type guard struct{ sync.Mutex }
	ring, held := new(member), new(bag)
	ring.boss = ring
	held.mu.Lock()
	for _, c := range []struct {
		value any
		why   string
	}{
		{func() {}, "func()"},
		{map[string]any{"a": make(chan int)}, "chan int"},
		{new(sql.DB), "it holds a"},
		{new(http.Request), "it holds a"},
		{new(sync.Map), "sync.Map"},
		{new(atomic.Int64), "atomic.Int64"},
		{[]any{context.Background()}, "context."},
		{&struct{ a, b sync.Mutex }{}, "sync.Mutex"},
		{struct{ mu *sync.Mutex }{}, "sync.Mutex"},
		{&struct {
			guard
			n int
		}{}, "ambient.guard"},
		{ring, "cycle"},
		{held, "locked"},
		{strings.Repeat("x", maxDigestBytes+1), "64 KiB"},
		{make([]struct{}, 1<<30), "64 KiB"},
	} {
		if _, _, err := digestOf(c.value, true); err == nil || !strings.Contains(err.Error(), c.why) {
			t.Errorf("%T: got %v, want %q", c.value, err, c.why)
		}
	}
}

// A lock that the value does not show may guard such a map, and a write during a walk would end the process.
func TestAMapIsReadOnlyAsClaimsOrBesideAMutex(t *testing.T) {
	type (
		org       struct{ online map[string]bool }
		user      struct{ org *org }
		mapClaims map[string]any
		ownClaims struct{ extra map[string]any }
		claims    map[int]bool // an insurer's
		principal struct{ Claims, session map[string]any }
	)
	online := map[string]bool{"ann": true}
	for i, value := range []any{
		online, &online, []any{online}, &user{&org{online}}, &org{online}, org{online}, claims{1: true},
		mapClaims{"org": &org{online}}, &principal{session: map[string]any{}}, []any{mapClaims{}, online},
		member{extra: map[string]any{}}, &member{extra: map[string]any{"online": online}},
		&member{extra: map[string]any{"org": org{online}}}, &member{extra: map[string]any{"online": &online}},
	} {
		if _, _, err := digestOf(value, false); err == nil || !strings.Contains(err.Error(), "no mutex") {
			t.Errorf("value %d: got %v", i, err)
		}
	}
	parsed := map[string]any{"sub": "ann", "realm": []any{&user{}, map[string]any{"roles": []any{"admin"}}}}
	for _, value := range []any{
		&user{&org{}}, mapClaims(parsed), new(mapClaims(parsed)), &ownClaims{parsed}, principal{Claims: parsed},
		&member{extra: map[string]any{"token": mapClaims(parsed)}}, metadata.Pairs("a", "b"),
	} {
		mustDigest(t, value)
	}
}

func TestAKeysNameCanSayThatItsMapIsClaims(t *testing.T) {
	type (
		claimsKey struct{}
		key       string
	)
	keys := Keys{Listed: func(string) bool { return false }}
	for key, want := range map[any]bool{
		claimsKey{}: true, key("JWT"): true, "auth.claims": true, key("session"): false, "claims.session": false,
	} {
		if _, err := keys.Meet(key).Found(t.Context(), nil, map[string]any{"sub": "ann"}); (err == nil) != want {
			t.Errorf("%s: got %v", keyName(key), err)
		}
	}
}

// It takes the race detector to fail.
func TestADigestDoesNotRaceWithAtomicFunctions(t *testing.T) {
	counts := &struct {
		a int64
		b uint64
		c []int32
		d uint32
	}{c: []int32{0}}
	var writer sync.WaitGroup
	writer.Go(func() {
		atomic.AddInt64(&counts.a, -1)
		atomic.AddUint64(&counts.b, 2)
		atomic.AddInt32(&counts.c[0], -3)
		atomic.AddUint32(&counts.d, 1<<31)
	})
	mustDigest(t, counts)
	writer.Wait()
	for _, pair := range [][2]any{{counts.a, &counts.a}, {counts.b, &counts.b}, {counts.c[0], &counts.c[0]}, {counts.d, &counts.d}} {
		if plain, shared := integer(reflect.ValueOf(pair[0])), integer(reflect.ValueOf(pair[1]).Elem()); plain != shared {
			t.Errorf("a %T is read as %d, and atomically as %d", pair[0], plain, shared)
		}
	}
}

func TestAHalfWrittenStringHasNoDigest(t *testing.T) {
	torn := struct {
		data *byte
		len  int
	}{nil, 100}
	if _, _, err := digestOf((*string)(unsafe.Pointer(&torn)), false); !errors.Is(err, errTorn) {
		t.Errorf("got %v", err)
	}
}

// A walk without the lock would see the two entries differ, or end the process.
func TestADigestHoldsTheValuesMutex(t *testing.T) {
	b := &bag{items: map[int]int{0: 0, 1: 0}}
	want := mustDigest(t, b)
	b.mu.Lock()
	b.items[0] = 1
	var reader sync.WaitGroup
	reader.Go(func() {
		for range 1000 {
			if got, _, err := digestOf(b, false); err == nil && got != want {
				t.Error("the digest is of a change that was under way")
			}
		}
	})
	for range 1000 {
		b.items[0] = 0
		b.mu.Unlock()
		b.mu.Lock()
		b.items[0] = 1
	}
	reader.Wait()
	b.mu.Unlock()
	if mustDigest(t, b) == want || !b.mu.TryLock() {
		t.Error("the digest missed the change, or kept the lock")
	}
}

func BenchmarkDigest(b *testing.B) {
	m := &member{Name: "ann", roles: []string{"admin", "staff"}, joined: stamp(time.Now()), boss: &member{Name: "bob"}}
	for b.Loop() {
		_, _, _ = digestOf(m, false)
	}
}
