package seal

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"sync"
)

// DigestLen is the number of hex digits in a digest: 128 bits of HMAC-SHA-256.
const DigestLen = 32

// A Digester makes digests that nobody without its key can check a guess against. It is safe for concurrent use.
type Digester struct {
	states sync.Pool // of *digestState
}

type digestState struct {
	mac hash.Hash
	// buf carries all that mac reads and writes, so that the caller's buffers can stay on its stack.
	buf [256]byte
}

// NewDigester takes a key of KeySize bytes, which may also be in a Keyring.
func NewDigester(key []byte) (*Digester, error) {
	if err := checkKey(key); err != nil {
		return nil, fmt.Errorf("the key %w", err)
	}
	key = derive(key, nil, "lamina digest")
	d := new(Digester)
	d.states.New = func() any { return &digestState{mac: hmac.New(sha256.New, key)} }
	return d, nil
}

// RandomDigester returns a Digester whose key nobody else has.
func RandomDigester() *Digester {
	key := make([]byte, KeySize)
	must(rand.Read(key))
	return must(NewDigester(key))
}

// Append appends the digest of text to dst. One text has unrelated digests for two purposes.
// text may lie in dst's spare room.
func (d *Digester) Append(dst []byte, purpose string, text []byte) []byte {
	s := d.states.Get().(*digestState)
	s.mac.Reset()
	s.mac.Write(binary.BigEndian.AppendUint64(s.buf[:0], uint64(len(purpose))))
	for _, rest := range [2][]byte{readOnly(purpose), text} {
		for len(rest) > 0 {
			n := copy(s.buf[:], rest)
			s.mac.Write(s.buf[:n])
			rest = rest[n:]
		}
	}
	dst = hex.AppendEncode(dst, s.mac.Sum(s.buf[:0])[:DigestLen/2])
	d.states.Put(s)
	return dst
}
