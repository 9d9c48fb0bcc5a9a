package codec_test

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lamina/lamina/codec"
)

type method interface{ kind() string }

type card struct {
	Last4 string
	Notes []string
}

type transfer struct{ Backup method }

func (card) kind() string      { return "card" }
func (*transfer) kind() string { return "transfer" }

// box can nest through its interface with no pointer, slice or map.
type box struct{ Inner any }

var listing = codec.Msgpack{Types: &codec.Types{"card": card{}, "transfer": transfer{}, "box": box{}}}

// builtIns has a value of each built-in type, with its payload. Other releases read these.
var builtIns = []struct {
	value   any
	payload string
}{
	{nil, "c0"}, {true, "c3"}, {int64(-2), "fe"}, {1.5, "cb3ff8000000000000"}, {"a", "a161"}, {"\xff", "c401ff"},
	{map[string]any{"a": nil}, "81a161c0"}, {map[string]any{}, "80"}, {map[string]any(nil), named("map[string]any", "c0")},
	{[]any{false}, named("[]any", "91c2")}, {[]any{}, named("[]any", "90")}, {[]any(nil), named("[]any", "c0")},
	{1, named("int", "01")}, {int8(1), named("int8", "01")}, {int16(1), named("int16", "01")}, {int32(1), named("int32", "01")},
	{uint(1), named("uint", "01")}, {uint8(1), named("uint8", "01")}, {uint16(1), named("uint16", "01")},
	{uint32(1), named("uint32", "01")}, {uint64(math.MaxUint64), named("uint64", "cfffffffffffffffff")},
	{uintptr(1), named("uintptr", "01")}, {float32(1), named("float32", "ca3f800000")},
	{[]byte("a"), named("[]uint8", "c40161")}, {[16]byte{}, named("[16]uint8", "c410"+strings.Repeat("00", 16))},
	{time.Unix(1, 0).UTC(), named("time.Time", "d6ff00000001")}, {time.Duration(5), named("time.Duration", "05")},
	{json.Number("1"), named("json.Number", "a131")}, {json.RawMessage("1"), named("json.RawMessage", "c40131")},
	{url.Values{"a": {}}, named("url.Values", "81a16190")},
	{netip.MustParseAddr("1.2.3.4"), named("netip.Addr", "c40401020304")},
	{netip.MustParsePrefix("1.2.3.4/8"), named("netip.Prefix", "c4050102030408")},
	{[]string{"a"}, named("[]string", "91a161")}, {[]bool{true}, named("[]bool", "91c3")},
	{map[string][]int64{"a": {1}}, named("map[string][]int64", "81a1619101")},
	{new(1.5), named("*float64", "cb3ff8000000000000")}, {(*string)(nil), named("*string", "c0")},
}

func named(name, payload string) string {
	return fmt.Sprintf("92%x%x%s", 0xa0+len(name), name, payload)
}

func TestAnyKeepsTheExactType(t *testing.T) {
	var all []any
	for _, c := range builtIns {
		keeps(t, nil, c.value)
		if got := hex.EncodeToString(encode(t, nil, c.value)); got != c.payload {
			t.Errorf("%#v is written as %s, want %s", c.value, got, c.payload)
		}
		all = append(all, c.value)
	}
	keeps(t, nil, struct{ Rows []map[string]any }{[]map[string]any{{"all": all}, nil}})
	keeps(t, nil, map[int]*any{1: new(any(nil)), 2: nil, 3: new(any(all))})
	keeps[any](t, nil, [][][][][][]float64{{{{{{1}}}}}})
}

func TestListedTypes(t *testing.T) {
	visa := card{"4242", []string{"a"}}
	keeps(t, listing, []method{visa, &visa, nil, (*card)(nil), &transfer{&transfer{visa}}})
	keeps[any](t, listing, visa, []card{visa}, map[string]*card{"a": &visa}, transfer{}, box{box{1}})
	isolates(t, listing, []method{visa}, func(v []method) { v[0].(card).Notes[0] = "b" })
	isolates[method](t, listing, &transfer{&visa}, func(v method) { v.(*transfer).Backup.(*card).Last4 = "" })

	messages := codec.Msgpack{Types: &codec.Types{"duration": (*durationpb.Duration)(nil)}}
	if got := served[proto.Message](t, messages, durationpb.New(5)); !proto.Equal(got, durationpb.New(5)) {
		t.Errorf("got %v", got)
	}
}

func TestListedTypesCountInTheShape(t *testing.T) {
	type renamed card
	type wider struct{ Last4, Brand string }
	with := func(types codec.Types) string { return shape[any](t, codec.Msgpack{Types: &types}) }
	base := with(codec.Types{"card": card{}})
	if base != with(codec.Types{"card": renamed{}}) || shape[int](t, listing) != shape[int](t, nil) {
		t.Error("a Go name, or a list that no interface uses, changed the shape")
	}
	for i, other := range []string{with(nil), with(codec.Types{"visa": card{}}), with(codec.Types{"card": wider{}}), with(codec.Types{"card": &card{}})} {
		if other == base {
			t.Errorf("list %d has the same shape", i)
		}
	}
	const want = `. struct of 2
Pay interface
Zone location
(box) struct of 1
(box).Inner interface
(card) struct of 2
(card).Last4 string
(card).Notes slice
(card).Notes[] string
(transfer) struct of 1
(transfer).Backup interface`
	if got := strings.Join(plan[struct {
		Pay  method
		Zone *time.Location
	}](t, listing).Fields(), "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestBadListsAreRefused(t *testing.T) {
	with := func(types codec.Types) codec.Codec { return codec.Msgpack{Types: &types} }
	refuses[any](t, with(codec.Types{"": 1}), `name ""`)
	refuses[any](t, with(codec.Types{"[]card": card{}}), `"[]card"`, "letters")
	refuses[any](t, with(codec.Types{"int": card{}}), `"int"`, "built-in")
	refuses[any](t, with(codec.Types{"card": nil}), `nil for "card"`)
	refuses[any](t, with(codec.Types{"a": card{}, "b": card{}}), `"a" and "b"`)
	refuses[any](t, with(codec.Types{"job": struct{ Run func() }{}}), "field (job).Run is a func", `"*.Run"`)
	refuses[struct{ Pay method }](t, with(codec.Types{"box": box{}}), "field Pay is an interface", "codec.Msgpack.Types")
}

func TestUnlistedTypeIsAnErrorWithItsPath(t *testing.T) {
	type level int
	type record struct {
		Rows []struct{ Attrs map[string]any }
	}
	for _, v := range []any{level(7), []level{7}, card{}, map[int]int{}, errors.New("sesame"), func() {}, [][][][][][][]int{}} {
		_, err := plan[record](t, nil).Append(nil, record{[]struct{ Attrs map[string]any }{{map[string]any{"sesame": v}}}})
		mentions(t, err, fmt.Sprintf("%T", v), "codec.Msgpack.Types")
		var field interface{ FieldPath() string }
		if !errors.As(err, &field) || field.FieldPath() != "Rows.Attrs" || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%T: got %v", v, err)
		}
	}
}

func TestAnyUnderOtherCodecs(t *testing.T) {
	keeps(t, codec.JSON{}, map[string]any{"a": []any{1.5, "b", nil, true, map[string]any{}}})
	for _, v := range []any{1, int64(1), json.Number("1"), []string{"a"}, []any(nil), map[string]any(nil), time.Time{}} {
		rejects(t, codec.JSON{}, []any{v}, "another type", "codec.Msgpack")
	}
	rejects(t, codec.JSON{}, []any{"\xff"}, "UTF-8")

	wantChange(t, ownJSON{}, box{map[string]any{"a": 1.5}}, "")
	wantChange(t, ownJSON{}, box{map[string]any{"a": 1}}, "Inner[]")
}

func TestCopiesOfInterfacesAreIsolated(t *testing.T) {
	for _, c := range []codec.Codec{nil, codec.JSON{}} {
		isolates(t, c, map[string]any{"a": []any{map[string]any{}}}, func(v map[string]any) { v["a"].([]any)[0].(map[string]any)["b"] = true })
		isolates(t, c, box{[]any{"a"}}, func(v box) { v.Inner.([]any)[0] = "b" })
	}
	isolates[any](t, nil, []byte("a"), func(v any) { v.([]byte)[0] = 'b' })
	isolates(t, nil, []any{map[string][]int{"a": {1}}}, func(v []any) { v[0].(map[string][]int)["a"][0] = 2 })
	isolates[any](t, codec.Msgpack{Types: &codec.Types{"hidden": hidden{}}}, hidden{[]int{1}}, func(v any) { v.(hidden).list[0] = 2 })
	copyAllocates(t, [3]any{"a", 1000, time.Now()}, 0)
}

func TestSizeOfInterfaces(t *testing.T) {
	var list []any
	for i := range 200 {
		list = append(list, map[string]any{"id": int64(1000 + i), "name": "row " + strconv.Itoa(i), "tags": []string{"a"}}, 1.5)
	}
	bounds(t, nil, list)
}

func TestInterfacesHaveTheSameLimits(t *testing.T) {
	object, list := map[string]any{}, make([]any, 1)
	object["self"], list[0] = object, list
	rejects(t, nil, object, "cyclic")
	rejects(t, nil, list, "cyclic")
	for _, wrap := range []func(any) any{
		func(v any) any { return []any{v} }, func(v any) any { return map[string]any{"": v} }, func(v any) any { return box{v} },
	} {
		var v any
		for range 2500 {
			v = wrap(v)
		}
		keeps(t, listing, v)
		rejects(t, listing, wrap(v), "2500 deep")
		level := encode(t, listing, wrap(nil))
		_, err := plan[any](t, listing).Decode([]byte(strings.Repeat(string(level[:len(level)-1]), 2501) + "\xc0"))
		mentions(t, err, "2500 deep")
	}
}

func TestDamagedInterfaces(t *testing.T) {
	const huge = "\xff\xff\xff\xff"
	fails[any](t, nil, "\xdf"+huge, "ends early")
	fails[any](t, nil, "\xdb"+huge, "ends early")
	fails[any](t, nil, "\x92\xa5[]any\xdd"+huge, "ends early")
	fails[any](t, nil, strings.Repeat("\xde\x7f\xff\xa0", 2000)+strings.Repeat("\xc0", 65535), "ends early")
	fails[any](t, codec.Msgpack{Types: &codec.Types{"big": [1 << 20]int64{}}}, "\x92\xa3big\x90", "ends early")
	fails[any](t, nil, "\x82\xa0\x01\xa0\x02", "same key")
	fails[any](t, nil, "\xcf"+huge+huge, "range")
	fails[any](t, nil, "\x91\x01", "an integer")
	for _, name := range []string{"card", "any", "", "[]", strings.Repeat("*", 7) + "int", strings.Repeat("[]", 1e5) + "int"} {
		fails[any](t, nil, "\x92"+string(encode(t, nil, name))+"\xc0", "does not know")
	}
	fails[method](t, listing, "\x01", "found a int64")
	whole := string(encode[any](t, listing, map[string]any{"a": []any{card{"1", nil}, 1.5, new(2)}}))
	for n := range len(whole) {
		fails[any](t, listing, whole[:n])
	}
}

func TestNewTypesMayBeMetAtOnce(t *testing.T) {
	writer, reader := plan[any](t, nil), plan[any](t, nil)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for _, c := range builtIns {
				data, _ := writer.Append(nil, c.value)
				got, err := reader.Decode(data)
				if _, differ := reader.Diff(reader.Copy(got), c.value); err != nil || differ {
					t.Errorf("%#v came back as %#v, %v", c.value, got, err)
				}
			}
		})
	}
	wg.Wait()
}
