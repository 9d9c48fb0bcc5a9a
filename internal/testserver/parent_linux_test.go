package testserver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestServerDiesWithItsProcess(t *testing.T) {
	if os.Getenv("LAMINA_TEST_CHILD") != "" {
		fmt.Println(Redis(new(Program)).Addr())
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0) // with no cleanup
	}
	Redis(t) // skips if there is none

	// Not t.TempDir: its names are too long for a Unix socket.
	dir, err := os.MkdirTemp("", "lamina")
	must(t, err)
	defer os.RemoveAll(dir)
	child := exec.Command(os.Args[0], "-test.run=^TestServerDiesWithItsProcess$")
	child.Env = append(os.Environ(), "LAMINA_TEST_CHILD=1", "TMPDIR="+dir)
	stdin, err := child.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stdout, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)

	conn := connect(t, "tcp", strings.TrimSpace(addr))
	expect(t, conn, "PONG", "PING")
	must(t, stdin.Close())
	must(t, child.Wait())
	if _, err := conn.read(); !errors.Is(err, io.EOF) {
		t.Fatalf("got %v, want the connection closed by the server's death", err)
	}
}
