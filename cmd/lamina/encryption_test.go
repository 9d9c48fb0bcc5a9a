package main_test

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	idKey     = bytes.Repeat([]byte{2}, 32)
	idKeyText = base64.StdEncoding.EncodeToString(idKey)
)

// encryptedService starts an instance of the service shop with encryption on.
func (t tool) encryptedService() *cache.Cache {
	t.Helper()
	store, err := redis.Open(t.url, nil)
	t.must(err)
	return cachetest.New(t, cache.Config{
		Service: "shop", Backend: store, Encryption: &cache.Encryption{Keys: [][]byte{bytes.Repeat([]byte{1}, 32)}, IDKey: idKey},
	})
}

func (t tool) fileWith(text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "id.key")
	t.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestExplainAndEvictKnowEncryptedEntries(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina, ctx := tool{t, server.URL()}, t.Context()
	users := defineRevisions(lamina, lamina.encryptedService(), cache.Spec[string, int64]{Name: "user", HideIDs: true})
	key := storedKey(ctx, lamina, users.Entity, "zoe")
	lamina.explains(key, "encrypted", "the entry is encrypted")
	lamina.has(lamina.ok("explain", "--value", key), "payload encrypted", "(a digest)", "shop:gen:entity:user unchanged")
	lamina.has(lamina.ok("explain", "--json", key), `"encrypted":true`)

	lamina.must(users.Invalidate(ctx, "zoe"))
	lamina.explains(key, "invalidated", "shop:gen:record:user:#", "is missing", "the entry is encrypted")
	users.get(ctx, "zoe")
	lamina.must(users.InvalidateAll(ctx))
	lamina.explains(key, "invalidated", "shop:gen:entity:user is missing")

	lamina.has(lamina.ok("evict", "--service", "shop", "--entity", "user", "--version", "v0", "--yes"), "Deleted 1 key")
	lamina.explains(key, "absent")
}

func TestInvalidateHiddenIDs(t *testing.T) {
	t.Setenv("LAMINA_ID_KEY", " "+idKeyText+"\n")
	server := testserver.Redis(t)
	lamina, monitor := tool{t, server.URL()}, server.Monitor()
	c, ctx := lamina.encryptedService(), lamina.tenant("42")

	users := defineRevisions(lamina, c, cache.Spec[string, int64]{Name: "user", HideIDs: true})
	var output string
	for _, id := range []string{"", "sesame@example.com", "sesame, a:b", strings.Repeat("sesame", 40)} {
		output += users.drops(ctx, id, "record", "user", "--hidden", id)
	}
	type member struct {
		Email string
		Team  int
	}
	members := defineRevisions(lamina, c, cache.Spec[member, int64]{Name: "member", Scope: dimList{tenantDim}, HideIDs: true})
	output += members.drops(ctx, member{"sesame a", 7}, "record", "member", "--hidden", "sesame a,7", "--scope", "tenant=42")
	key := storedKey(ctx, lamina, users.Entity, "sesame")
	users.drops(ctx, "sesame", "record", "user", "--hidden", "--escaped", key[strings.LastIndex(key, ":")+1:])

	// The variable alone hides nothing, so it can stay set for entities with plain ids.
	defineRevisions(lamina, c, cache.Spec[int, int64]{Name: "product"}).drops(ctx, 1, "record", "product", "1")
	lamina.has(lamina.ok("invalidate", "--service", "shop", "record", "user", "zoe"), "matched no generation", "add --hidden")

	t.Setenv("LAMINA_ID_KEY", base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{9}, 32)))
	users.get(ctx, "sesame")
	lamina.has(lamina.ok("invalidate", "--service", "shop", "record", "user", "--hidden", "sesame"), "matched no generation", "Encryption.IDKey")
	output += users.drops(ctx, "sesame", "record", "user", "--id-key-file", lamina.fileWith("\ufeff"+idKeyText+"\r\n"), "sesame")

	if sent := fmt.Sprint(monitor.Commands()); strings.Contains(sent+output, "sesame") || !strings.Contains(sent, "shop:gen:record:user:#") {
		t.Errorf("a hidden id was printed or sent:\n%s\n%q", output, sent)
	}
}

func TestBadIDKeysAreRefusedAndNeverPrinted(t *testing.T) {
	t.Setenv("LAMINA_ID_KEY", "")
	server := testserver.Redis(t)
	lamina, monitor := tool{t, server.URL()}, server.Monitor()
	const file = "--id-key-file="
	for flag, want := range map[string]string{
		"--hidden":                 "set LAMINA_ID_KEY",
		file:                       "--id-key-file: ",
		file + idKeyText:           "--id-key-file: ",
		file + t.TempDir():         "--id-key-file: ",
		file + lamina.fileWith(""): "32 bytes in base64",
		file + lamina.fileWith(hex.EncodeToString(idKey)):      "32 bytes in base64",
		file + lamina.fileWith("KEY="+idKeyText):               "32 bytes in base64",
		file + lamina.fileWith(strings.Repeat("A", 43)+"="):    "all zeros",
		file + lamina.fileWith(strings.Repeat(idKeyText, 100)): "not a key",
		"--id-key=" + idKeyText:                                "unknown flag",
	} {
		got := lamina.fails(2, "invalidate", "--service", "shop", "record", "user", flag, "zoe")
		if lamina.has(got, want); strings.Contains(got, idKeyText[:8]) {
			t.Errorf("the key is shown: %s", got)
		}
	}
	if sent := monitor.Commands(); len(sent) > 0 {
		t.Errorf("bad keys sent %q", sent)
	}
}
