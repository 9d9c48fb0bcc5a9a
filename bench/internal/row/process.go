package row

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/lamina/lamina/internal/testserver"
)

// build compiles a package of the module in dir, and returns the program's path.
func build(t testserver.TB, dir, pkg string) string {
	bin, err := os.MkdirTemp("", "lamina")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(bin) })
	program := filepath.Join(bin, filepath.Base(pkg))
	if out, err := exec.Command("go", "-C", dir, "build", "-o", program, pkg).CombinedOutput(); err != nil {
		t.Fatalf("building %s, which needs bench as the working directory: %v\n%s", pkg, err, out)
	}
	return program
}

// connections cost less than an http.Client does, so that they can keep a server in another process busy.
type connections chan *bufio.ReadWriter

func dial(t testserver.TB, addr string, n int) connections {
	idle := make(connections, n)
	for range n {
		conn, err := net.Dial("tcp", addr)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		idle <- bufio.NewReadWriter(bufio.NewReaderSize(conn, 64<<10), bufio.NewWriter(conn))
	}
	return idle
}

// send takes a method and a target, and returns the length of the response's body.
func (idle connections) send(request string) (int, error) {
	conn := <-idle
	defer func() { idle <- conn }()
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: shop.example\r\n\r\n", request)
	if err := conn.Flush(); err != nil {
		return 0, err
	}
	return drain(http.ReadResponse(conn.Reader, nil))
}
