package codec_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

type secret struct{ value string }

func (secret) MarshalText() ([]byte, error)       { return []byte("[redacted]"), nil }
func (s *secret) UnmarshalText(text []byte) error { s.value = string(text); return nil }

// column is the usual wrapper for a JSON column.
type column[T any] struct{ data T }

func (c column[T]) MarshalJSON() ([]byte, error)     { return json.Marshal(c.data) }
func (c *column[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &c.data) }

// folded keeps a second form of itself, and says what equal means.
type folded struct{ text, upper string }

func (f folded) MarshalText() ([]byte, error)     { return []byte(f.text), nil }
func (f *folded) UnmarshalText(text []byte) error { f.text = string(text); return nil }

func (f folded) Equal(other folded) bool {
	if f.upper == "PANIC" {
		panic(f.text)
	}
	return f.text == other.text
}

// circle builds a cycle inside itself.
type circle struct {
	mu   sync.Mutex
	self *circle
	memo int `msgpack:"-"`
}

func (*circle) MarshalBinary() ([]byte, error) { return nil, nil }
func (c *circle) UnmarshalBinary([]byte) error { c.self = &circle{self: c}; return nil }

// ownJSON is encoding/json as a codec of the user's own.
type ownJSON struct{}

func (ownJSON) Name() string                       { return "own" }
func (ownJSON) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (ownJSON) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// wantChange checks the path that Changed gives for v, which is "" if there is no change.
func wantChange[V any](t *testing.T, c codec.Codec, v V, want string) {
	t.Helper()
	if path, changed := plan[V](t, c).Changed(v, served(t, c, v)); path != want || changed != (want != "") {
		t.Errorf("%T: Changed gave %q, %v; want %q", v, path, changed, want)
	}
}

func TestLossInAMarshalerIsFound(t *testing.T) {
	type settings struct {
		Theme string
		Token string `json:"-"`
	}
	type line struct{ Key *secret }
	for _, c := range []codec.Codec{nil, codec.JSON{}, ownJSON{}} {
		wantChange(t, c, secret{"sesame"}, "value")
		wantChange(t, c, map[string][]line{"sesame": {{}, {&secret{"a"}}}}, "[][].Key.value")
		wantChange(t, c, struct{ Pattern *regexp.Regexp }{regexp.MustCompilePOSIX("a|ab")}, "Pattern")
		wantChange(t, c, column[map[string]any]{map[string]any{"id": int64(1<<60 + 1)}}, "data[]")
		wantChange(t, c, column[struct{ A, b int }]{struct{ A, b int }{1, 2}}, "data.b")
		wantChange(t, c, map[secret]int{{"a"}: 1}, ".")
	}
	wantChange(t, nil, column[settings]{settings{"dark", "sesame"}}, "data.Token")
	wantChange(t, codec.Msgpack{Unexported: codec.Omit}, secret{"sesame"}, "value")
	wantChange(t, codec.Msgpack{Types: &codec.Types{"secret": secret{}}}, box{[]secret{{"a"}}}, "Inner[].value")
	wantChange(t, codec.JSON{}, password("sesame"), ".")
	wantChange(t, codec.JSON{}, big.NewFloat(0.1), ".")
	wantChange(t, nil, folded{"a", "PANIC"}, "upper")

	wantChange(t, codec.Msgpack{JSONIgnored: codec.Omit}, column[settings]{settings{"dark", "sesame"}}, "")
	wantChange(t, codec.Msgpack{Unexported: codec.Keep}, secret{"sesame"}, "")
	wantChange(t, codec.Msgpack{Unexported: codec.Keep}, column[map[string]any]{map[string]any{"id": int64(1<<60 + 1)}}, "")
}

func TestAnotherInnerFormIsNoLoss(t *testing.T) {
	five := big.NewInt(5)
	for _, c := range []codec.Codec{nil, codec.JSON{}, ownJSON{}} {
		wantChange(t, c, []*big.Int{new(big.Int).Sub(five, five), new(big.Int).Lsh(five, 300), nil}, "")
		wantChange(t, c, []*big.Rat{new(big.Rat).SetInt64(0), big.NewRat(4, 2)}, "")
		wantChange(t, c, regexp.MustCompile(`^(?P<a>\w+)|b$`), "")
		wantChange(t, c, net.IP{192, 0, 2, 1}, "")
		wantChange(t, c, folded{"a", "A"}, "")
		wantChange(t, c, column[[]time.Time]{[]time.Time{time.Now()}}, "")
		wantChange(t, c, column[map[string]any]{map[string]any{"a": []any{1.5}}}, "")
		wantChange(t, c, json.RawMessage(`{"a": 1}`), "")
	}
	wantChange(t, nil, big.NewFloat(0.1), "")
	wantChange(t, nil, blob{[]byte{}}, "")
	wantChange(t, nil, &url.URL{Scheme: "https", Host: "example.com", User: url.User("u"), Path: "/a b"}, "")
	wantChange(t, nil, map[time.Time]folded{time.Now(): {"a", "A"}, time.Now().Add(time.Hour): {"b", "B"}}, "")

	round := &circle{memo: 1}
	round.self = &circle{self: round}
	wantChange(t, nil, round, "")
	if !round.mu.TryLock() {
		t.Error("the comparison left the value locked")
	}

	// These codecs are known to turn what is empty into nil.
	type sparse struct {
		Keys []secret `json:",omitempty"`
	}
	wantChange(t, codec.JSON{}, sparse{[]secret{}}, "")
	wantChange(t, gobCodec{}, struct{ N []*big.Int }{[]*big.Int{}}, "")
}

// liveSet is changed by other goroutines, under its lock.
type liveSet struct {
	mu    sync.RWMutex
	items map[string]probe
}

// probe calls a function when it is compared.
type probe struct{ compared func() }

func (p probe) Equal(probe) bool { p.compared(); return true }

func (*liveSet) MarshalBinary() ([]byte, error) { return nil, nil }
func (s *liveSet) UnmarshalBinary([]byte) error { s.items = map[string]probe{"a": {}}; return nil }

func TestChangedHoldsTheOriginalsLock(t *testing.T) {
	set, writable := new(liveSet), true
	set.items = map[string]probe{"a": {func() { writable = set.mu.TryLock() }}}
	wantChange(t, nil, set, "")
	if writable || !set.mu.TryLock() {
		t.Fatal("the lock must be held while the map is read, and not afterwards")
	}
	wantChange(t, nil, set, ".")
}

func TestChangedIsFreeWithoutAMarshaler(t *testing.T) {
	p := plan[map[string]any](t, nil)
	if path, changed := p.Changed(map[string]any{"a": 1}, nil); changed {
		t.Errorf("it compared the values, and gave %q", path)
	}
}

func wantDiff[V any](t *testing.T, a, b V, want string) {
	t.Helper()
	path, differ := plan[V](t, listing).Diff(served(t, listing, a), served(t, listing, b))
	if path != want || differ != (want != "") {
		t.Errorf("%T: Diff gave %q, %v; want %q", a, path, differ, want)
	}
}

func TestDiffComparesValues(t *testing.T) {
	now, nan := time.Now(), math.NaN()
	wantDiff(t, sampleEverything(), sampleEverything(), "")
	wantDiff(t, now, now.Round(0).In(time.FixedZone("", 3600)), "")
	wantDiff(t, []any{nan, float32(nan), 0.0}, []any{-nan, float32(nan), math.Copysign(0, -1)}, "")
	wantDiff(t, map[float64]int{nan: 1, -nan: 2}, map[float64]int{nan: 2, -nan: 1}, "")
	wantDiff(t, new(big.Float).SetPrec(10).SetInt64(3), big.NewFloat(3), "")
	wantDiff(t, sampleMessage(t), sampleMessage(t), "")

	wantDiff(t, 1, 2, ".")
	wantDiff(t, now, now.Add(1), ".")
	wantDiff(t, []int{}, nil, ".")
	wantDiff(t, box{1}, box{int64(1)}, "Inner")
	wantDiff(t, map[string]int{"a": 1}, map[string]int{"b": 1}, ".")
	wantDiff(t, map[float64]int{nan: 1}, map[float64]int{nan: 2}, ".")
	wantDiff(t, map[string]method{"sesame": card{Last4: "1"}}, map[string]method{"sesame": card{Last4: "2"}}, "[].Last4")
	other := sampleMessage(t)
	proto.Merge(other, &structpb.Struct{Fields: map[string]*structpb.Value{"name": structpb.NewBoolValue(true)}})
	wantDiff(t, sampleMessage(t), other, ".")
	for want, change := range map[string]func(*everything){
		"Flag":          func(v *everything) { v.Flag, v.Text = false, "" },
		"Ratio":         func(v *everything) { v.Ratio++ },
		"Data":          func(v *everything) { v.Data[0]++ },
		"Pair":          func(v *everything) { v.Pair[1]++ },
		"Times[]":       func(v *everything) { v.Times[2] = now },
		"ByID[]":        func(v *everything) { v.ByID[300] = nil },
		"Big":           func(v *everything) { v.Big = big.NewInt(5) },
		"Addr":          func(v *everything) { v.Addr = v.Addr.Next() },
		"Hidden.list[]": func(v *everything) { v.Hidden.list[0]++ },
		"Tree.Name":     func(v *everything) { v.Tree.Name = "" },
	} {
		changed := sampleEverything()
		change(&changed)
		wantDiff(t, sampleEverything(), changed, want)
	}

	a, b := &tree{Name: "a"}, &tree{}
	for range 2000 {
		a, b = &tree{Next: a}, &tree{Next: b}
	}
	wantDiff(t, a, b, strings.Repeat("Next.", 24)+"…")
}

func TestErrorsCanBeLoggedWithoutValues(t *testing.T) {
	type record struct{ Body blob }
	p := plan[record](t, nil)
	_, panicked := p.Decode(encode(t, nil, record{blob{[]byte("boom")}}))
	_, failed := plan[struct{ Total Money }](t, nil).Decode([]byte("\x91\xa6sesame"))
	_, unlisted := plan[box](t, nil).Append(nil, box{card{}})
	for err, want := range map[error]string{panicked: "it failed", failed: "field Total: codec_test.Money: it failed", unlisted: "not listed"} {
		var safe interface{ Redacted() string }
		if !errors.As(err, &safe) {
			t.Fatalf("%v cannot be redacted", err)
		}
		if got := safe.Redacted(); !strings.Contains(got, want) || strings.Contains(got, "sesame") || strings.Contains(got, "cannot read") {
			t.Errorf("got %q, want one with %q", got, want)
		}
	}
	mentions(t, failed, "sesame")
}
