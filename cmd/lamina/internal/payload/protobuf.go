package payload

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxMessageDepth is how deep bytes are tried as a message. Below it they are shown as bytes.
const maxMessageDepth = 32

var errNoMessage = errors.New("it is not a protobuf message")

// appendMessage appends a list of {"<field number>": value}, since a number may repeat. With no
// schema, every number is shown as an unsigned integer.
func appendMessage(dst, data []byte, depth int) ([]byte, error) {
	if depth == 0 && bytes.Equal(data, []byte{0}) { // how the codec writes a nil message
		return append(dst, "null"...), nil
	}
	dst = append(dst, '[')
	for separator := ""; len(data) > 0; separator = "," {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return nil, errNoMessage
		}
		dst = fmt.Appendf(dst, `%s{"%d":`, separator, number)
		data = data[n:]
		dst, n = appendField(dst, data, kind, depth)
		if n < 0 {
			return nil, errNoMessage
		}
		dst = append(dst, '}')
		data = data[n:]
	}
	return append(dst, ']'), nil
}

// appendField returns how much of data it used, or a negative number.
func appendField(dst, data []byte, kind protowire.Type, depth int) (_ []byte, n int) {
	switch kind {
	case protowire.VarintType:
		v, n := protowire.ConsumeVarint(data)
		return strconv.AppendUint(dst, v, 10), n
	case protowire.Fixed32Type:
		v, n := protowire.ConsumeFixed32(data)
		return strconv.AppendUint(dst, uint64(v), 10), n
	case protowire.Fixed64Type:
		v, n := protowire.ConsumeFixed64(data)
		return strconv.AppendUint(dst, v, 10), n
	case protowire.BytesType:
		v, n := protowire.ConsumeBytes(data)
		if depth < maxMessageDepth && (!utf8.Valid(v) || bytes.ContainsFunc(v, unicode.IsControl)) {
			if nested, err := appendMessage(dst, v, depth+1); err == nil {
				return nested, n
			}
		}
		return appendBytes(dst, v), n
	default:
		return dst, -1
	}
}
