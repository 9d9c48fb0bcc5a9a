package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
)

// maxDepth leaves room for a report around the value, under encoding/json's limit of 10,000.
const maxDepth = 9000

// A transcoder uses the decoder's primitives only. Its methods for whole values allocate what a
// header asks for, and recurse without limit.
type transcoder struct {
	in      *bytes.Reader
	decoder *msgpack.Decoder
	out     []byte
}

func fromMsgpack(data []byte) ([]byte, error) {
	in := bytes.NewReader(data) // an io.ByteScanner, so the decoder does not read ahead
	t := transcoder{in: in, decoder: msgpack.NewDecoder(in)}
	err := t.value(0)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("it ends in the middle of a msgpack value")
	case err == nil && in.Len() > 0:
		err = errors.New("it goes on after its msgpack value")
	}
	return t.out, err
}

func (t *transcoder) value(depth int) error {
	code, err := t.decoder.PeekCode()
	switch {
	case err != nil:
		return err
	case depth > maxDepth:
		return fmt.Errorf("it is nested more than %d deep", maxDepth)
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return t.array(depth)
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		return t.object(depth)
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		data, err := t.take(t.decoder.DecodeBytesLen())
		t.out = appendBytes(t.out, data)
		return err
	case msgpcode.IsExt(code):
		return t.extension()
	default:
		return t.scalar(code)
	}
}

func (t *transcoder) scalar(code byte) error {
	switch code {
	case msgpcode.Nil:
		t.out = append(t.out, "null"...)
		return t.decoder.DecodeNil()
	case msgpcode.True, msgpcode.False:
		v, err := t.decoder.DecodeBool()
		t.out = strconv.AppendBool(t.out, v)
		return err
	case msgpcode.Float, msgpcode.Double:
		bits := 64
		if code == msgpcode.Float {
			bits = 32
		}
		v, err := t.decoder.DecodeFloat64()
		if text := strconv.FormatFloat(v, 'g', -1, bits); math.IsNaN(v) || math.IsInf(v, 0) {
			t.out = strconv.AppendQuote(t.out, text)
		} else {
			t.out = append(t.out, text...)
		}
		return err
	case msgpcode.Uint64:
		v, err := t.decoder.DecodeUint64()
		t.out = strconv.AppendUint(t.out, v, 10)
		return err
	default:
		v, err := t.decoder.DecodeInt64()
		t.out = strconv.AppendInt(t.out, v, 10)
		return err
	}
}

// length refuses a count of bytes or elements that the rest of the input cannot hold.
func (t *transcoder) length(n int, err error) (int, error) {
	if err == nil && (n < 0 || n > t.in.Len()) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func (t *transcoder) take(n int, err error) ([]byte, error) {
	if n, err = t.length(n, err); err != nil {
		return nil, err
	}
	data := make([]byte, n)
	return data, t.decoder.ReadFull(data)
}

func (t *transcoder) array(depth int) error {
	n, err := t.length(t.decoder.DecodeArrayLen())
	t.out = append(t.out, '[')
	for i := 0; i < n && err == nil; i++ {
		if i > 0 {
			t.out = append(t.out, ',')
		}
		err = t.value(depth + 1)
	}
	t.out = append(t.out, ']')
	return err
}

func (t *transcoder) object(depth int) error {
	n, err := t.length(t.decoder.DecodeMapLen())
	if err != nil {
		return err
	}
	t.out = append(t.out, '{')
	for i := range n {
		if i > 0 {
			t.out = append(t.out, ',')
		}
		key, err := t.take(t.decoder.DecodeBytesLen())
		if err != nil {
			return err
		}
		name, _ := display.Text(key).MarshalText() // it cannot fail
		t.out = append(appendBytes(t.out, name), ':')
		if err := t.value(depth + 1); err != nil {
			return err
		}
	}
	t.out = append(t.out, '}')
	return nil
}

// extension reads a timestamp, which is the only extension that the codec writes.
func (t *transcoder) extension() error {
	start := t.in.Size() - int64(t.in.Len())
	id, n, err := t.decoder.DecodeExtHeader()
	if err != nil {
		return err
	}
	if id != -1 || n != 4 && n != 8 && n != 12 {
		return fmt.Errorf("it holds msgpack extension %d, which is not a timestamp", id)
	}
	if _, err := t.in.Seek(start, io.SeekStart); err != nil {
		return err
	}
	at, err := t.decoder.DecodeTime()
	t.out = strconv.AppendQuote(t.out, at.UTC().Format(time.RFC3339Nano))
	return err
}
