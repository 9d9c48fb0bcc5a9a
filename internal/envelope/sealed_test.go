package envelope

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"

	"github.com/lamina/lamina/internal/seal"
)

// goldenSealed is the first golden envelope under a key of 32 ones. Python's cryptography package
// computed it from docs/internals/formats.md. Every later build must read it.
const goldenSealed = "02" + "aec30790" + "030303030303030303030303" + "040404040404040404040404" + // format, key id, salt, nonce
	"fcb70e6b22e651572ec00c26ed4f68577caa44fd46494ab6d7f91a4ed13dd78ea1e3663febb9efe5ec30ef37"

func keyringOf(t *testing.T, b byte) *seal.Keyring {
	t.Helper()
	k, err := seal.NewKeyring([][]byte{bytes.Repeat([]byte{b}, seal.KeySize)})
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestGoldenSealed(t *testing.T) {
	keyring, want := keyringOf(t, 1), golden[0].env
	pinned, _ := hex.DecodeString(goldenSealed)
	written := want.Seal(keyring, key)
	for _, data := range [][]byte{pinned, written} {
		if got, err := Open(keyring, key, data, MaxPayload); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%x: got %+v, %v; want %+v", data, got, err, want)
		}
	}
	// The salt and the nonce are random, so only what comes before them is pinned both ways.
	if len(written) != len(pinned) || !bytes.HasPrefix(written, pinned[:5]) {
		t.Errorf("sealed as %x, want the start and the length of %x", written, pinned)
	}
}

// A build of format 1 reads every entry with Decode, and takes its error for a miss.
func TestSealedIsAMissWithoutItsKey(t *testing.T) {
	sealed, _ := hex.DecodeString(goldenSealed)
	if _, err := Decode(key, sealed, MaxPayload); err == nil {
		t.Error("Decode accepted an encrypted entry")
	}
	for name, c := range map[string]struct {
		keyring *seal.Keyring
		data    []byte
	}{
		"no key":        {nil, sealed},
		"another key":   {keyringOf(t, 2), sealed},
		"a plain entry": {keyringOf(t, 1), golden[0].env.Encode(key)},
	} {
		if _, err := Open(c.keyring, key, c.data, MaxPayload); !errors.Is(err, ErrOtherKey) {
			t.Errorf("%s: got %v, want ErrOtherKey", name, err)
		}
	}
}
