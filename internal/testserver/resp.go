package testserver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// A Reply is what Redis answered.
type Reply struct {
	Text string  // a string, or an integer in decimal
	Int  int64   // an integer
	List []Reply // an array
	Nil  bool
}

// Strings returns the Text of each element of an array.
func (r Reply) Strings() []string {
	texts := make([]string, len(r.List))
	for i, element := range r.List {
		texts[i] = element.Text
	}
	return texts
}

// respConn speaks RESP2 and sends nothing unasked, unlike the client that is under test.
type respConn struct {
	net.Conn
	in *bufio.Reader
}

func (c respConn) do(args ...string) (Reply, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if err := c.SetDeadline(time.Now().Add(patience)); err != nil {
		return Reply{}, err
	}
	if _, err := c.Write(request); err != nil {
		return Reply{}, err
	}
	return c.read()
}

func (c respConn) read() (Reply, error) {
	line, err := c.in.ReadString('\n')
	if err != nil {
		return Reply{}, err
	}
	kind, text := line[0], strings.TrimSuffix(line[1:], "\r\n")
	switch kind {
	case '+':
		return Reply{Text: text}, nil
	case '-':
		return Reply{}, errors.New(text)
	}
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("unexpected reply %q", line)
	case kind == ':':
		return Reply{Text: text, Int: n}, nil
	case n < 0:
		return Reply{Nil: true}, nil
	case kind == '$':
		bulk := make([]byte, n+2)
		_, err := io.ReadFull(c.in, bulk)
		return Reply{Text: string(bulk[:n])}, err
	}
	list := make([]Reply, n)
	for i := range list {
		list[i], err = c.read()
		if err != nil {
			return Reply{}, err
		}
	}
	return Reply{List: list}, nil
}
