// Package seal encrypts stored entries, and hides ids behind a keyed digest.
//
// A sealed message is a stored format, pinned by golden tests:
//
//	key id (4 bytes) | salt (12) | nonce (12) | ciphertext | tag (16)
//
// The cipher is AES-256-GCM with random nonces, which is safe for 2³² messages under one key. A busy fleet writes
// that many in hours, so the user's key never encrypts. Each process draws a salt, derives a subkey from the key and
// the salt with HKDF-SHA-256, and draws another long before that limit.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// KeySize is the length of a key, in bytes.
	KeySize = 32
	// MaxKeys is the most keys that a Keyring takes.
	MaxKeys = 64
	// Overhead is how many bytes Seal adds.
	Overhead = headerSize + 12 + 16

	idSize     = 4
	headerSize = idSize + 12

	// sealsPerSubkey keeps the chance that one subkey repeats a nonce under 2⁻⁴⁸.
	sealsPerSubkey = 1 << 24
	// maxSubkeys bounds the subkeys that are kept for reading, at under 1 KiB each.
	maxSubkeys = 4096
)

// The errors of Open.
var (
	ErrUnknownKey = errors.New("the entry is encrypted under a key that this cache does not have")
	ErrDamaged    = errors.New("the encrypted entry is damaged, or was written under another name")
)

type (
	keyID  [idSize]byte
	header [headerSize]byte // a key's id and a salt, which together name a subkey
)

// A Keyring seals with its first key, and opens with any. It is safe for concurrent use.
type Keyring struct {
	first keyID
	// keys is behind a function, so that printing a Keyring shows none of them.
	keys   func(keyID) []byte
	writer atomic.Pointer[writer]

	mu      sync.RWMutex // guards readers
	readers map[header]cipher.AEAD
}

// A writer is the subkey that this process seals with.
type writer struct {
	header header
	aead   cipher.AEAD
	seals  atomic.Int64
}

// NewKeyring copies the keys. A key's id is derived from it, so the order of those after the first does not matter.
func NewKeyring(keys [][]byte) (*Keyring, error) {
	if len(keys) == 0 || len(keys) > MaxKeys {
		return nil, fmt.Errorf("there are %d keys; give 1 to %d", len(keys), MaxKeys)
	}
	byID := map[keyID][]byte{}
	k := &Keyring{keys: func(id keyID) []byte { return byID[id] }, readers: map[header]cipher.AEAD{}}
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, fmt.Errorf("key %d %w", i+1, err)
		}
		id := keyID(derive(key, nil, "lamina key id"))
		if other, ok := byID[id]; ok && !slices.Equal(other, key) {
			return nil, fmt.Errorf("key %d has the same id as an earlier one, by a rare chance; make another key", i+1)
		}
		byID[id] = slices.Clone(key)
		if i == 0 {
			k.first = id
		}
	}
	k.writer.Store(k.newWriter())
	return k, nil
}

// checkKey returns an error that follows the key's name.
func checkKey(key []byte) error {
	if len(key) != KeySize {
		return fmt.Errorf("has %d bytes; a key is %d random bytes, so decode one that is in hex or base64", len(key), KeySize)
	}
	if slices.Max(key) == 0 {
		return fmt.Errorf("is all zeros; a key is %d random bytes", KeySize)
	}
	return nil
}

// must is for calls that fail only on a wrong size, where the sizes are constants.
func must[T any](v T, err error) T {
	if err != nil {
		panic("seal: " + err.Error())
	}
	return v
}

func derive(key, salt []byte, purpose string) []byte {
	return must(hkdf.Key(sha256.New, key, salt, purpose, KeySize))
}

func subkey(key []byte, h header) cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derive(key, h[idSize:], "lamina entry")))))
}

func (k *Keyring) newWriter() *writer {
	w := new(writer)
	copy(w.header[:], k.first[:])
	rand.Read(w.header[idSize:])
	w.aead = subkey(k.keys(k.first), w.header)
	return w
}

// Seal appends plain, encrypted, to dst. The result opens only under the same name. plain may not overlap dst's array.
func (k *Keyring) Seal(dst []byte, name string, plain []byte) []byte {
	w := k.writer.Load()
	if w.seals.Add(1) == sealsPerSubkey {
		k.writer.Store(k.newWriter())
	}
	dst = append(slices.Grow(dst, Overhead+len(plain)), w.header[:]...)
	return w.aead.Seal(dst, nil, plain, readOnly(name))
}

// Open returns, in a new slice, what was sealed under name.
func (k *Keyring) Open(name string, sealed []byte) ([]byte, error) {
	if len(sealed) < Overhead {
		return nil, ErrDamaged
	}
	h := header(sealed)
	k.mu.RLock()
	aead, known := k.readers[h]
	k.mu.RUnlock()
	if !known {
		key := k.keys(keyID(sealed))
		if key == nil {
			return nil, ErrUnknownKey
		}
		aead = subkey(key, h)
	}
	plain, err := aead.Open(nil, nil, sealed[headerSize:], readOnly(name))
	if err != nil {
		return nil, ErrDamaged
	}
	if !known { // only now, so that damaged entries push out no subkey
		k.remember(h, aead)
	}
	return plain, nil
}

func (k *Keyring) remember(h header, aead cipher.AEAD) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.readers) >= maxSubkeys {
		clear(k.readers)
	}
	k.readers[h] = aead
}

func readOnly(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
