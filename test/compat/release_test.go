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

// buildRelease compiles the service and some more files against a release, and returns the program's path.
// It takes this tree's versions of other modules, which are compiled already.
func buildRelease(t *testing.T, commit string, more ...string) string {
	git := exec.CommandContext(t.Context(), "git", "--git-dir=../../.git", "cat-file", "-e", commit+"^{commit}")
	if out, err := git.CombinedOutput(); err != nil {
		t.Skipf("the release is built from commit %s, so this needs git and a clone with its history: %v: %s", commit, err, out)
	}
	git = exec.CommandContext(t.Context(), "git", "--git-dir=../../.git", "archive", "--format=zip", commit)
	archive, dir := must(git.Output()), t.TempDir()
	check(t, os.CopyFS(dir, must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))))

	peer := filepath.Join(dir, "peer")
	check(t, os.Mkdir(peer, 0o700))
	for _, path := range append(more, "service_test.go", "peer_test.go", "../go.mod", "../go.sum") {
		check(t, os.WriteFile(filepath.Join(peer, filepath.Base(path)), must(os.ReadFile(path)), 0o600))
	}
	// With this test's own -race setting, the dependencies are already compiled.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	program := filepath.Join(dir, "peer.exe")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-mod=mod", "-vet=off", fmt.Sprint("-race=", race),
		"-gcflags=github.com/lamina/lamina/...=-N -l -dwarf=false", "-ldflags=-s -w", "-o", program) // for speed
	build.Dir = peer
	build.Env = append(build.Environ(), "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the release: %v\n%s", err, out)
	}
	return program
}

func startRelease(t *testing.T, program, url string) instance {
	return startProgram(t, program, "TestPeer", url)
}

// startProgram runs one test of a release's program, which finds the setting in peerVariable.
func startProgram(t *testing.T, program, test, setting string) instance {
	cmd := exec.CommandContext(t.Context(), program, "-test.run=^"+test+"$")
	cmd.Env = append(cmd.Environ(), peerVariable+"="+setting)
	cmd.Stderr = t.Output()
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
	if addedInvalidations[kind] != nil {
		want = []string{kind}
	}
	other(kind)
	var loaded []string
	for end := time.Now().Add(time.Minute); len(loaded) < len(want) && time.Now().Before(end); time.Sleep(time.Millisecond) {
		loaded = append(loaded, holder(readEverything).Loaded...)
	}
	if slices.Sort(loaded); !slices.Equal(loaded, want) {
		t.Fatalf("after the invalidation %q, loaded %v, want %v", kind, loaded, want)
	}
}

// share has one instance store everything, and another read and invalidate it.
func share(t *testing.T, writer instance, startOther func() instance, kinds []string) {
	stored := writer(readEverything)
	other := startOther()
	wantRead(t, other, stored, true)
	for _, kind := range kinds {
		wantDropped(t, writer, other, kind)
		wantRead(t, other, stored, true)
	}
}

func TestBesideTheRelease(t *testing.T) {
	t.Parallel()
	program := buildRelease(t, firstRelease)
	kinds := slices.Sorted(maps.Keys(invalidations))
	t.Run("the release stores", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		share(t, startRelease(t, program, url), func() instance { return startAdded(t, url, false) }, kinds)
	})
	t.Run("this build stores", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		share(t, startAdded(t, url, false), func() instance { return startRelease(t, program, url) }, kinds)
	})
	t.Run("this build encrypts", func(t *testing.T) {
		url := testserver.Redis(t).URL()
		encrypting, release := startAdded(t, url, true), startRelease(t, program, url)
		stored := encrypting(readEverything)
		wantRead(t, startAdded(t, url, true), stored, true)

		plain := release(readEverything)
		if want := slices.Sorted(maps.Keys(plain.Reads)); !slices.Equal(plain.Loaded, want) {
			t.Errorf("the release loaded %v, want %v", plain.Loaded, want)
		}
		wantRead(t, release, stored, true)
		wantRead(t, startAdded(t, url, true), plain, false)
		for _, kind := range kinds {
			wantDropped(t, encrypting, release, kind)
			wantDropped(t, release, encrypting, kind)
		}
	})
}
