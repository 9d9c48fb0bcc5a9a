package cachetest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
)

const updateVariable = "LAMINA_UPDATE_MANIFEST"

// Manifest returns, as text, the key template of every entity, HTTP middleware and gRPC method
// defined on c, with its version, dimensions, lifetimes and shape. The text has one fact a line,
// and is the same in every build and on every machine.
func Manifest(c *cache.Cache) string { return describe(c).String() }

// CompareManifest returns nil if committed says what [Manifest] says of c. Otherwise the error
// lists each change and the keys that go cold with it. Line ends, a byte order mark, comments,
// blank lines and spaces around a line do not count.
func CompareManifest(c *cache.Cache, committed string) error {
	old, err := parse(committed)
	if err != nil {
		return fmt.Errorf("cachetest: the manifest cannot be read: %w", err)
	}
	if changes := compare(old, describe(c)); len(changes) > 0 {
		return errors.New("cachetest: the code differs from the manifest:\n" + strings.Join(changes, "\n"))
	}
	return nil
}

// CheckManifest fails the test unless the file at path passes [CompareManifest]. Call it once
// everything is defined on c.
//
// With LAMINA_UPDATE_MANIFEST=1 in the environment it logs the changes and writes the file instead.
func CheckManifest(t testing.TB, c *cache.Cache, path string) {
	t.Helper()
	setting := strings.TrimSpace(os.Getenv(updateVariable))
	update, err := strconv.ParseBool(setting)
	if err != nil && setting != "" {
		t.Fatalf("cachetest: %s is %q; use 1 or 0", updateVariable, setting)
	}
	committed, err := os.ReadFile(path)
	switch {
	case err == nil:
		err = CompareManifest(c, string(committed))
	case errors.Is(err, fs.ErrNotExist):
		err = errors.New("cachetest: the manifest does not exist")
	default:
		t.Fatalf("cachetest: %v", err)
	}
	switch {
	case err == nil:
	case !update:
		t.Errorf("%v\nTo write %s from the code, run this test with %s=1.", err, path, updateVariable)
	default:
		if err := write(path, Manifest(c)); err != nil {
			t.Fatalf("cachetest: %v", err)
		}
		t.Logf("%v\nWrote %s.", err, path)
	}
}

func write(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o666)
}
