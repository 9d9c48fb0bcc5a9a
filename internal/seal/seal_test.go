package seal

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
)

var oldKey, newKey = bytes.Repeat([]byte{1}, KeySize), bytes.Repeat([]byte{2}, KeySize)

func ring(keys ...[]byte) *Keyring { return must(NewKeyring(keys)) }

func wantOpen(t *testing.T, k *Keyring, name string, sealed []byte, want string, wantErr error) {
	t.Helper()
	if got, err := k.Open(name, sealed); string(got) != want || !errors.Is(err, wantErr) {
		t.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

// These values are in stored entries and key names. Node.js's crypto module computed them from the format's description.
func TestGolden(t *testing.T) {
	wantOpen(t, ring(oldKey), "shop:item:1", must(hex.DecodeString("aec307900303030303030303030303030404040404040404040404048ef2fdcaad069779ef251f899ea75c88a6697eeab6e2")), "sesame", nil)
	if got := string(must(NewDigester(oldKey)).Append(nil, "user", []byte("a@example.com"))); got != "c48473dac35ceae7eced9da8cb8c65ad" {
		t.Errorf("the digest is %s", got)
	}
}

func TestSealHidesAndNeverRepeats(t *testing.T) {
	k := ring(oldKey)
	a, b := k.Seal([]byte("head"), "n", []byte("sesame")), k.Seal([]byte("head"), "n", []byte("sesame"))
	if len(a) != len("head"+"sesame")+Overhead || bytes.Equal(a, b) || bytes.Contains(a, []byte("sesame")) {
		t.Errorf("got %x and %x", a, b)
	}
	wantOpen(t, ring(oldKey), "n", bytes.TrimPrefix(a, []byte("head")), "sesame", nil)
	wantOpen(t, k, "", k.Seal(nil, "", nil), "", nil)
}

func TestRotation(t *testing.T) {
	before, during, after := ring(oldKey), ring(newKey, oldKey, newKey), ring(newKey)
	old, fresh := before.Seal(nil, "n", []byte("old")), during.Seal(nil, "n", []byte("new"))
	wantOpen(t, during, "n", old, "old", nil)
	wantOpen(t, after, "n", fresh, "new", nil)
	wantOpen(t, after, "n", old, "", ErrUnknownKey)
	wantOpen(t, before, "n", fresh, "", ErrUnknownKey)
}

func TestAnyChangeIsNoticed(t *testing.T) {
	k := ring(oldKey)
	sealed := k.Seal(nil, "n", []byte("sesame"))
	wantOpen(t, k, "m", sealed, "", ErrDamaged)
	for i := range sealed {
		wantOpen(t, k, "n", sealed[:i], "", ErrDamaged)
		changed, want := bytes.Clone(sealed), ErrDamaged
		if changed[i] ^= 1; i < idSize {
			want = ErrUnknownKey
		}
		wantOpen(t, k, "n", changed, "", want)
	}
	if len(k.readers) != 0 {
		t.Errorf("damaged entries left %d subkeys behind", len(k.readers))
	}
}

func TestASubkeyIsRetiredAtItsLimit(t *testing.T) {
	k := ring(oldKey)
	first := k.writer.Load()
	first.seals.Store(sealsPerSubkey - 50)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 25 {
				wantOpen(t, k, "n", k.Seal(nil, "n", []byte("a")), "a", nil)
			}
		})
	}
	wg.Wait()
	if header(k.Seal(nil, "n", nil)) == first.header || first.header == ring(oldKey).writer.Load().header {
		t.Error("a subkey outlived its limit, or two processes share one")
	}
}

func TestSubkeysForReadingAreBounded(t *testing.T) {
	k := ring(oldKey)
	for range maxSubkeys + 1 {
		k.writer.Store(k.newWriter())
		wantOpen(t, k, "n", k.Seal(nil, "n", []byte("a")), "a", nil)
	}
	if len(k.readers) > maxSubkeys {
		t.Errorf("%d subkeys are kept", len(k.readers))
	}
}

func TestBadKeys(t *testing.T) {
	for want, keys := range map[string][][]byte{
		"there are 0 keys":   nil,
		"there are 65 keys":  make([][]byte, MaxKeys+1),
		"key 1 has 0 bytes":  {nil},
		"key 2 has 64 bytes": {oldKey, []byte(hex.EncodeToString(newKey))},
		"key 1 is all zeros": {make([]byte, KeySize)},
	} {
		if _, err := NewKeyring(keys); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "0202") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := NewDigester([]byte("sesame")); err == nil || !strings.Contains(err.Error(), "6 bytes") {
		t.Errorf("got %v", err)
	}
}

func TestKeysAreCopiedAndNeverPrinted(t *testing.T) {
	key := bytes.Clone(oldKey)
	k := ring(key)
	clear(key)
	wantOpen(t, k, "n", ring(oldKey).Seal(nil, "n", []byte("a")), "a", nil)
	if text := fmt.Sprintf("%+v", k); strings.Contains(text, "1 1 1 1") {
		t.Errorf("printing a Keyring shows its key: %s", text)
	}
}

func TestDigests(t *testing.T) {
	d, long := must(NewDigester(oldKey)), strings.Repeat("a", 1000)
	seen := map[string]bool{string(must(NewDigester(newKey)).Append(nil, "ab", []byte("c"))): true}
	for _, c := range [][2]string{{"ab", "c"}, {"a", "bc"}, {"ab", ""}, {"", long + "a"}, {"", long + "b"}} {
		got := string(d.Append(nil, c[0], []byte(c[1])))
		if len(got) != DigestLen || seen[got] {
			t.Errorf("%.9q has the digest %s, which is not new", c, got)
		}
		seen[got] = true
		if buf := append(make([]byte, 0, 2000), "k:"+c[1]...); string(d.Append(buf[:2], c[0], buf[2:])) != "k:"+got {
			t.Errorf("%.9q has another digest in place", c)
		}
	}
}

func BenchmarkKeyring(b *testing.B) {
	k, plain := ring(oldKey), make([]byte, 300)
	const name = "catalog:product:v1-mfrjak2p:tenant=42:gpcjunsjas5mf:915"
	sealed := k.Seal(nil, name, plain)
	b.Run("Seal", func(b *testing.B) {
		for b.Loop() {
			k.Seal(nil, name, plain)
		}
	})
	b.Run("Open", func(b *testing.B) {
		for b.Loop() {
			must(k.Open(name, sealed))
		}
	})
}

func BenchmarkDigest(b *testing.B) {
	d, dst := must(NewDigester(oldKey)), make([]byte, 0, DigestLen)
	for b.Loop() {
		d.Append(dst, "user", []byte("someone@example.com"))
	}
}
