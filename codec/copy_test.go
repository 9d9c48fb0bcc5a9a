package codec_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

// isolates changes a copy of v, and checks that the decoded value still encodes as it did.
func isolates[V any](t *testing.T, c codec.Codec, v V, change func(V)) {
	t.Helper()
	p, stored := plan[V](t, c), served(t, c, v)
	before, mine := string(encode(t, c, stored)), p.Copy(stored)
	change(mine)
	if string(encode(t, c, mine)) == before {
		t.Errorf("%T: the change had no effect", v)
	}
	if string(encode(t, c, stored)) != before {
		t.Errorf("%T: a change to the copy reached the original", v)
	}
}

func TestCopiesAreIsolated(t *testing.T) {
	type nested struct {
		A [2]struct{ M map[int][]*int }
		H [2]hidden
	}
	for _, c := range []codec.Codec{nil, codec.JSON{}} {
		isolates(t, c, sampleProduct, func(v product) { v.Tags[0] = "x" })
		isolates(t, c, new(json.RawMessage("1")), func(v *json.RawMessage) { (*v)[0] = '2' })
		isolates(t, c, map[string]string{"a": "b"}, func(v map[string]string) { v["a"] = "c" })
		isolates(t, c, map[int]int{}, func(v map[int]int) { v[1] = 1 })
		isolates(t, c, big.NewInt(5), func(v *big.Int) { v.Bits()[0] = 6 })
		isolates(t, c, []hidden{{[]int{1}}}, func(v []hidden) { v[0].list[0] = 2 })
		isolates(t, c, tree{Children: []tree{{Next: &tree{}}}}, func(v tree) { v.Children[0].Next.Name = "x" })
		var n nested
		n.A[1].M, n.H[1].list = map[int][]*int{1: {new(1)}}, []int{1}
		isolates(t, c, n, func(v nested) { *v.A[1].M[1][0] = 2 })
		isolates(t, c, n, func(v nested) { v.H[1].list[0] = 2 })
	}
	for _, c := range []codec.Codec{nil, gobCodec{}} {
		isolates(t, c, []*blob{{[]byte("a")}}, func(v []*blob) { v[0].data[0] = 'b' })
	}
	for _, c := range []codec.Codec{nil, codec.Protobuf{}} {
		isolates(t, c, sampleMessage(t), func(v *structpb.Struct) { proto.Reset(v.GetFields()["name"]) })
	}
	isolates(t, codec.Raw{}, []byte("a"), func(v []byte) { v[0] = 'b' })
}

func copyAllocates[V any](t *testing.T, v V, want float64) {
	t.Helper()
	p := plan[V](t, nil)
	if got := testing.AllocsPerRun(100, func() { v = p.Copy(v) }); got != want {
		t.Errorf("a copy of %T makes %v allocations, want %v", v, got, want)
	}
}

func TestCopyAllocatesOnlyWhatItMust(t *testing.T) {
	type flat struct {
		Name string
		At   time.Time
		ID   guid
		Addr netip.Addr
	}
	copyAllocates(t, flat{"a", time.Now(), guid{1}, netip.IPv6Loopback()}, 0)
	copyAllocates(t, product{}, 0)
	copyAllocates(t, sampleProduct, 1)
	copyAllocates(t, &sampleProduct, 2)
	copyAllocates(t, []int{1}, 1)
	copyAllocates(t, []flat{{}, {}}, 1)
}

// bounds compares Size with the heap that many decoded values really hold.
func bounds[V any](t *testing.T, c codec.Codec, v V) {
	t.Helper()
	p, data := plan[V](t, c), encode(t, c, v)
	live := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	values := make([]*V, 300)
	before := live()
	for i := range values {
		got, err := p.Decode(data)
		if err != nil {
			t.Fatal(err)
		}
		values[i] = &got
	}
	actual, size := (live()-before)/len(values), p.Size(*values[0])
	runtime.KeepAlive(values)
	if size < actual*9/10 || size > 3*actual {
		t.Errorf("%T: Size is %d, and the heap holds %d", v, size, actual)
	}
}

func TestSizeIsNearTheHeapAndNotBelow(t *testing.T) {
	bounds(t, nil, sampleProduct)
	bounds(t, codec.JSON{}, sampleProduct)
	bounds(t, codec.Protobuf{}, sampleMessage(t))
	bounds(t, codec.Raw{}, make([]byte, 33000))
	bounds(t, nil, hidden{make([]int, 500)})
	bounds(t, nil, new(big.Int).Lsh(big.NewInt(1), 9000))
	bounds(t, nil, []*product{&sampleProduct, &sampleProduct, nil})
	for _, n := range []int{1, 9, 113, 900} {
		m, list := map[string]string{}, []string{}
		for i := range n {
			m[strconv.Itoa(i)] = "value"
			list = append(list, strings.Repeat("a", i%150))
		}
		bounds(t, nil, m)
		bounds(t, nil, append(list, strings.Repeat("a", 200)))
	}
}
