//go:build unix

package faults

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	pausedURL     = "LAMINA_TEST_PAUSED_URL"
	pausedTimeout = 2 * time.Second // long enough for a healthy server on a loaded machine
)

// The test runs itself as a second process, and stops that while it waits for a heartbeat's answer.
// It is not parallel: the link runs in this process, and a starved link is a real outage.
func TestPausedProcess(t *testing.T) {
	if url := os.Getenv(pausedURL); url != "" {
		bePaused(t, url)
		return
	}
	server := testserver.Redis(t)
	link := testserver.Link(t, server.Addr())
	y := start(t, newSource(), cache.Config{Backend: openRedis(t, server.URL(), nil), BackendTimeout: patience})

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestPausedProcess$")
	child.Env = append(os.Environ(), pausedURL+"="+link.URL())
	input, err := child.StdinPipe()
	must(t, err)
	pipe, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	output := bufio.NewReader(pipe)
	if line, _ := output.ReadString('\n'); line != "ready\n" {
		t.Fatalf("the process said %q", line)
	}

	link.Hold()
	time.Sleep(brief / 2)
	must(t, child.Process.Signal(syscall.SIGSTOP))
	y.change(1, nil)
	link.Release()
	time.Sleep(pausedTimeout + brief)
	must(t, input.Close())
	must(t, child.Process.Signal(syscall.SIGCONT))

	said, _ := io.ReadAll(output)
	if err := child.Wait(); err != nil || !strings.HasPrefix(string(said), "PASS") {
		t.Errorf("the process ended with %v:\n%s", err, said)
	}
}

func bePaused(t *testing.T, url string) {
	x := start(t, newSource(), cache.Config{Backend: openRedis(t, url, nil), MaxStaleness: brief, BackendTimeout: pausedTimeout})
	x.want(1, 0)
	x.src.write(1)
	fmt.Println("ready")
	_, err := io.ReadAll(os.Stdin)
	must(t, err)

	x.want(1, 1)
	awaitSharing(x, start(t, x.src, cache.Config{Backend: openRedis(t, url, nil)}))
	x.wantLogged(saysDown, 0)
}
