// Package payload shows an entry's payload as JSON, without knowing its Go type. It takes any
// bytes: no length in them is believed, and nesting is limited.
package payload

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/lamina/lamina/codec/dump"
	"github.com/lamina/lamina/internal/envelope"
)

// Decode returns data as JSON. If data is not what codec writes, it returns the bytes themselves
// and an error that says why.
func Decode(codec envelope.Codec, data []byte) (json.RawMessage, error) {
	var out []byte
	var err error
	switch codec {
	case envelope.Msgpack:
		out, err = dump.Msgpack(data, appendBytes)
	case envelope.Protobuf:
		out, err = appendMessage(nil, data, 0)
	case envelope.JSON:
		out = data
		// Wrapped, because a report nests the value, and encoding/json limits the depth of the whole.
		if !utf8.Valid(data) || !json.Valid(data) || !json.Valid(fmt.Appendf(nil, "[[%s]]", data)) {
			err = errors.New("it is not valid JSON")
		}
	default:
		out = appendBytes(nil, data)
	}
	if err != nil {
		return appendBytes(nil, data), err
	}
	return out, nil
}

// appendBytes appends a string, or {"hex": …} for bytes that are not UTF-8.
func appendBytes(dst, data []byte) []byte {
	if !utf8.Valid(data) {
		return append(hex.AppendEncode(append(dst, `{"hex":"`...), data), `"}`...)
	}
	buf := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buf)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(data)) // a string always encodes
	return buf.Bytes()[:buf.Len()-len("\n")]
}
