package codec_test

import (
	"encoding/json"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

type leaf struct {
	B   bool
	I   int
	I8  int8
	I16 int16
	I32 int32
	U8  uint8
	U16 uint16
	U32 uint32
	U64 uint64
	F32 float32
	F64 float64
	S   string
	At  time.Time
}

type branch struct {
	Leaves  []leaf
	Twice   **leaf
	Strings []string
	Bytes   *[]byte
	Grid    [2][]int16
	Digest  [5]byte
	Labels  map[string]string
	ByPair  map[[2]int8]*string
	ByName  map[string][]uint32
}

// stable checks that whatever decodes can be copied, measured, stored again and read back.
func stable[V any](t *testing.T, p *codec.Plan[V], data []byte) {
	t.Helper()
	v, err := p.Decode(data)
	if err != nil {
		return
	}
	if size := p.Size(v); size <= 0 || size > 4096+400*len(data) {
		t.Errorf("%d bytes decoded to a value of %d", len(data), size)
	}
	if path, differ := p.Diff(v, p.Copy(v)); differ {
		t.Errorf("a copy differs at %s", path)
	}
	again, err := p.Append(nil, p.Copy(v))
	if err == nil {
		_, err = p.Decode(again)
	}
	if err != nil {
		t.Error(err)
	}
}

func FuzzDecode(f *testing.F) {
	type foreign struct {
		Stream  streamed
		Message *structpb.Struct
		Raw     json.RawMessage
		Complex complex64
	}
	f.Add(encode(f, nil, sampleEverything()))
	f.Add(encode(f, nil, branch{Leaves: []leaf{{S: "a"}}, Twice: new(&leaf{}), Labels: map[string]string{"a": "b"}}))
	f.Add(encode(f, nil, foreign{streamed{[]string{"a"}}, sampleMessage(f), nil, 1i}))
	f.Add(encode(f, codec.JSON{}, tree{Next: &tree{}, Children: []tree{{}}}))
	f.Add([]byte("\xdd\xff\xff\xff\xff"))
	a, b, c, d := plan[everything](f, nil), plan[branch](f, nil), plan[foreign](f, nil), plan[tree](f, codec.JSON{})
	f.Fuzz(func(t *testing.T, data []byte) {
		stable(t, a, data)
		stable(t, b, data)
		stable(t, c, data)
		stable(t, d, data)
	})
}

func FuzzDecodeInterfaces(f *testing.F) {
	type record struct {
		Attrs map[string]any
		Pay   []method
		Zone  *time.Location
	}
	for _, c := range builtIns {
		f.Add(encode(f, listing, c.value))
	}
	f.Add(encode(f, listing, record{map[string]any{"a": box{[]card{{}}}}, []method{card{}, &transfer{&card{}}}, time.UTC}))
	a, b := plan[any](f, listing), plan[record](f, listing)
	f.Fuzz(func(t *testing.T, data []byte) {
		stable(t, a, data)
		stable(t, b, data)
	})
}
