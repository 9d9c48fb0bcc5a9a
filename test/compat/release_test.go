package compat

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

const firstRelease = "0914580"

// buildRelease compiles the service against the first release, and returns the program's path.
func buildRelease(t *testing.T) string {
	git := exec.CommandContext(t.Context(), "git", "--git-dir=../../.git", "cat-file", "-e", firstRelease+"^{commit}")
	if out, err := git.CombinedOutput(); err != nil {
		t.Skipf("the release is built from commit %s, so this needs git and a clone with its history: %v: %s", firstRelease, err, out)
	}
	git = exec.CommandContext(t.Context(), "git", "--git-dir=../../.git", "archive", "--format=zip", firstRelease)
	archive, dir := must(git.Output()), t.TempDir()
	check(t, os.CopyFS(dir, must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))))

	peer := filepath.Join(dir, "internal", "peer")
	check(t, os.Mkdir(peer, 0o700))
	for _, name := range []string{"service_test.go", "peer_test.go"} {
		check(t, os.WriteFile(filepath.Join(peer, name), must(os.ReadFile(name)), 0o600))
	}
	// With this test's own -race setting, the dependencies are already compiled.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	program := filepath.Join(dir, "peer.exe")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", fmt.Sprint("-race=", race), "-o", program)
	build.Dir = peer
	build.Env = append(build.Environ(), "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the release: %v\n%s", err, out)
	}
	return program
}

// An instance is a running service of either build. It does what [service.obey] does.
type instance func(command string) result

func startRelease(t *testing.T, program, url string) instance {
	cmd := exec.CommandContext(t.Context(), program, "-test.run=^TestPeer$")
	cmd.Env, cmd.Stderr = append(cmd.Environ(), peerVariable+"="+url), t.Output()
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the context has killed it
	return func(command string) (r result) {
		t.Helper()
		fmt.Fprintln(in, command)
		if line, _ := out.ReadBytes('\n'); json.Unmarshal(line, &r) != nil {
			in.Close()
			t.Fatalf("the release failed at %q:\n%s%s", command, line, must(io.ReadAll(out)))
		}
		return r
	}
}

func startThisBuild(t *testing.T, url string, encrypted bool) instance {
	s := newAddedService(t, onRedis(url), encrypted)
	return func(command string) result { return s.obey(t, command) }
}

// wantRead reads everything, and compares the entries that both builds have with those of want.
func wantRead(t *testing.T, reader instance, want result, stored bool) {
	t.Helper()
	got := reader(readEverything)
	for name, text := range got.Reads {
		if wanted, both := want.Reads[name]; both && (text != wanted || slices.Contains(got.Loaded, name) == stored) {
			t.Errorf("%s: read %.100q, want %.100q; loaded %v, want a hit: %t", name, text, wanted, got.Loaded, stored)
		}
	}
}

// wantDropped has other run an invalidation, and reads on holder until the announcement of it has arrived.
func wantDropped(t *testing.T, holder, other instance, kind string) {
	t.Helper()
	want := invalidations[kind].among(slices.Sorted(maps.Keys(holder(readEverything).Reads)))
	other(kind)
	var loaded []string
	for end := time.Now().Add(time.Minute); len(loaded) < len(want) && time.Now().Before(end); time.Sleep(time.Millisecond) {
		loaded = append(loaded, holder(readEverything).Loaded...)
	}
	if slices.Sort(loaded); !slices.Equal(loaded, want) {
		t.Fatalf("after the invalidation %q, loaded %v, want %v", kind, loaded, want)
	}
}

func TestBesideTheRelease(t *testing.T) {
	program, kinds := buildRelease(t), slices.Sorted(maps.Keys(invalidations))
	share := func(t *testing.T, writer instance, startOther func() instance) {
		stored := writer(readEverything)
		other := startOther()
		wantRead(t, other, stored, true)
		for _, kind := range kinds {
			wantDropped(t, writer, other, kind)
			wantRead(t, other, stored, true)
		}
	}
	t.Run("the release stores", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		share(t, startRelease(t, program, url), func() instance { return startThisBuild(t, url, false) })
	})
	t.Run("this build stores", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		share(t, startThisBuild(t, url, false), func() instance { return startRelease(t, program, url) })
	})
	t.Run("this build encrypts", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		encrypting, release := startThisBuild(t, url, true), startRelease(t, program, url)
		stored := encrypting(readEverything)
		wantRead(t, startThisBuild(t, url, true), stored, true)

		plain := release(readEverything)
		if want := slices.Sorted(maps.Keys(plain.Reads)); !slices.Equal(plain.Loaded, want) {
			t.Errorf("the release loaded %v, want %v", plain.Loaded, want)
		}
		wantRead(t, release, stored, true)
		wantRead(t, startThisBuild(t, url, true), plain, false)
		for _, kind := range kinds {
			wantDropped(t, encrypting, release, kind)
			wantDropped(t, release, encrypting, kind)
		}
	})
}
