package libraries_test

import (
	"flag"
	"os"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Flags on the command line are parsed later, so they still win.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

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

func TestEveryValueComesBack(t *testing.T) {
	times := rapid.Custom(func(t *rapid.T) time.Time {
		return time.Unix(rapid.Int64Range(-1<<40, 1<<40).Draw(t, "sec"), rapid.Int64Range(0, 1e9-1).Draw(t, "nsec")).
			In(rapid.SampledFrom([]*time.Location{time.UTC, time.Local, time.FixedZone("X", -9000)}).Draw(t, "zone"))
	})
	texts := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	values := rapid.MakeCustom[branch](rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{
		reflect.TypeFor[time.Time](): times.AsAny(),
		reflect.TypeFor[string]():    texts.AsAny(),
	}})
	p := plan[branch](t, nil)
	rapid.Check(t, func(t *rapid.T) {
		want := values.Draw(t, "value")
		data, err := p.Append([]byte{0xc1}, want)
		if err != nil || data[0] != 0xc1 {
			t.Fatalf("Append gave %x, %v", data, err)
		}
		got, err := p.Decode(data[1:])
		clear(data)
		if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(p.Copy(got), want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}
