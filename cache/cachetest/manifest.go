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

// compareManifest returns nil if committed describes c. Otherwise the error lists each change and
// the keys that go cold with it.
func compareManifest(c *cache.Cache, committed string) error {
	old, err := parse(committed)
	if err != nil {
		return fmt.Errorf("cachetest: the manifest cannot be read: %w", err)
	}
	if changes := compare(old, describe(c)); len(changes) > 0 {
		return errors.New("cachetest: the code differs from the manifest:\n" + strings.Join(changes, "\n"))
	}
	return nil
}

// CheckManifest compares c with the committed file at path, which lists the key template of every
// entity, HTTP middleware and gRPC method, with its version, dimensions, lifetimes and shape. If
// they differ, the test fails with each change and the keys that go cold with it. Give c the real
// service's name, and define everything on it first.
//
// With LAMINA_UPDATE_MANIFEST=1 in the environment it logs the changes and writes the file instead.
// The text is the same in every build and on every machine. Line ends, a byte order mark, comments,
// blank lines and spaces around a line do not count.
func CheckManifest(t testing.TB, c *cache.Cache, path string) {
	t.Helper()
	setting := strings.TrimSpace(os.Getenv(updateVariable))
	update, err := strconv.ParseBool(setting)
	if err != nil && setting != "" {
		t.Fatalf("cachetest: %s is %q; use 1 or 0", updateVariable, setting)
	}
	if len(describe(c).sections) == 0 { // such a manifest would pass for ever
		t.Fatalf("cachetest: nothing is defined on the cache; call CheckManifest after cache.Define and the middlewares' New")
	}
	committed, err := os.ReadFile(path)
	switch {
	case err == nil:
		err = compareManifest(c, string(committed))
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
		if err := write(path, describe(c).String()); err != nil {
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
