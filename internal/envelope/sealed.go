package envelope

import (
	"errors"

	"github.com/lamina/lamina/internal/seal"
)

// sealedFormat starts an encrypted envelope. The rest is a whole plain one, as package seal encrypts it.
const sealedFormat = 2

// ErrOtherKey says that an entry is encrypted under a key that the reader lacks, or is plain although the reader
// encrypts.
var ErrOtherKey = errors.New("the entry is not encrypted as this cache's are")

// IsSealed reports whether data claims to be an encrypted envelope.
func IsSealed(data []byte) bool { return len(data) > seal.Overhead && data[0] == sealedFormat }

// Seal is Encode, followed by encryption if keyring is not nil.
func (e *Envelope) Seal(keyring *seal.Keyring, key string) []byte {
	plain := e.Encode(key)
	if keyring == nil {
		return plain
	}
	return keyring.Seal(append(make([]byte, 0, 1+len(plain)+seal.Overhead), sealedFormat), key, plain)
}

// Open is Decode for what Seal wrote. With a keyring it accepts no plain entry, since anyone who can
// write to the backend can make one.
func Open(keyring *seal.Keyring, key string, data []byte, maxPayload int) (_ Envelope, err error) {
	if IsSealed(data) != (keyring != nil) {
		return Envelope{}, ErrOtherKey
	}
	if keyring != nil {
		data, err = keyring.Open(key, data[1:])
		if errors.Is(err, seal.ErrUnknownKey) {
			return Envelope{}, ErrOtherKey
		} else if err != nil {
			return Envelope{}, err
		}
	}
	return Decode(key, data, maxPayload)
}
