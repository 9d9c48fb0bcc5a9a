package redisconn

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"

	"github.com/redis/rueidis"
)

// The limits of what a server may send. Past one of them, the connection ends.
const (
	maxLine     = 16 << 10  // a status, an error, or the header of a string or an array
	maxString   = 512 << 20 // the largest value that Redis takes by default
	maxElements = 1 << 20   // that the open arrays of one reply still owe, or in one push
	maxDepth    = 16        // of arrays within arrays
	maxPushWord = 1 << 20   // a key or a message in a push
)

var errProtocol = errors.New("the server broke the Redis protocol")

// A replyFilter stands between a socket and rueidis. rueidis panics, on a goroutine of its own, at a
// reply that it did not ask for, at a length that is negative or huge, and at some pushes. The filter
// passes on only well-formed replies, one for each command sent. It takes out every push, even those
// that Redis 6 puts in the middle of an array.
type replyFilter struct {
	in    *bufio.Reader
	owed  atomic.Int64                // commands that have been sent and have no reply yet
	heard atomic.Pointer[func(*push)] // takes the pushes; if nil, they are dropped

	// subscribed makes a push of every reply that is not owed, since that is how RESP2 sends messages.
	subscribed atomic.Bool

	// Only the goroutine that reads uses these.
	line []byte // checked, and not yet passed on
	body int    // bytes of a string, and its line end, that have yet to be passed on
	open []int  // for each array that is open, the elements that have yet to begin
	err  error

	push     push // the latest, which whoever hears it may not keep
	wordRoom [4]string
}

// A push is a message that the server sent unasked.
type push struct {
	words  []string // its strings and numbers in order, however they were nested
	failed bool     // it is an error reply, whose text is words[0]
}

// Read passes on as much as has arrived, so the pushes behind a reply are usually heard before it.
func (f *replyFilter) Read(p []byte) (n int, err error) {
	for f.err == nil && n < len(p) && (n == 0 || len(f.line) > 0 || f.in.Buffered() > 0) {
		var more int
		switch {
		case len(f.line) > 0:
			more = copy(p[n:], f.line)
			f.line = f.line[more:]
		case f.body > 0:
			more, f.err = f.in.Read(p[n:min(len(p), n+f.body)])
			f.body -= more
		default:
			f.err = f.next()
		}
		n += more
	}
	switch {
	case errors.Is(f.err, errProtocol):
		return 0, f.err // the replies before the fault may belong to other commands
	case n > 0:
		return n, nil
	default:
		return 0, f.err
	}
}

// next reads a whole push, or the header of the next value of a reply.
func (f *replyFilter) next() error {
	h, err := readHeader(f.in)
	if err != nil {
		return err
	}
	depth := len(f.open)
	switch {
	case h.line[0] == '>', depth == 0 && f.subscribed.Load() && f.owed.Load() == 0:
		return f.takePush(h)
	case depth > 0:
		f.open[depth-1]--
	case f.owed.Add(-1) < 0:
		return fmt.Errorf("%w: it sent a reply that no command asked for", errProtocol)
	}
	if h.elements > 0 {
		f.open = append(f.open, h.elements)
		total := 0
		for _, elements := range f.open {
			total += elements
		}
		if len(f.open) > maxDepth || total > maxElements {
			return fmt.Errorf("%w: a reply is too large or too deeply nested", errProtocol)
		}
	}
	for len(f.open) > 0 && f.open[len(f.open)-1] == 0 {
		f.open = f.open[:len(f.open)-1]
	}
	f.line, f.body = h.line, h.body
	return nil
}

// takePush reads the rest of the push that h begins, and hands it over.
func (f *replyFilter) takePush(h header) (err error) {
	p := &f.push
	*p = push{failed: h.line[0] == '-', words: f.wordRoom[:0]}
	for read, total := 1, 1; ; read++ {
		total += h.elements
		if total > maxElements || h.body > maxPushWord {
			return fmt.Errorf("%w: a push is too large", errProtocol)
		}
		switch h.line[0] {
		case '+', '-', ':':
			p.words = append(p.words, string(h.line[1:len(h.line)-2]))
		}
		if h.body > 0 {
			word := make([]byte, h.body)
			if _, err := io.ReadFull(f.in, word); err != nil {
				return err
			}
			p.words = append(p.words, rueidis.BinaryString(word[:len(word)-2]))
		}
		if read == total {
			break
		}
		h, err = readHeader(f.in)
		if err != nil {
			return err
		}
	}
	if heard := f.heard.Load(); heard != nil && len(p.words) > 0 {
		(*heard)(p)
	}
	return nil
}

// A header is the first line of a RESP value, and what that line says will follow.
type header struct {
	line     []byte // valid until the next read
	body     int    // the bytes of a string, with its line end
	elements int    // the values of an array, a set, a map or a push
}

func readHeader(in *bufio.Reader) (header, error) {
	line, err := in.ReadSlice('\n')
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return header{}, err
	}
	h := header{line: line}
	text, ok := bytes.CutSuffix(line[1:], []byte("\r\n"))
	length := func(most int) int {
		n, err := strconv.Atoi(string(text))
		ok = ok && err == nil && n >= 0 && n <= most
		return n
	}
	switch kind := line[0]; kind {
	case '+', '-', ':', ',', '(':
	case '_':
		ok = ok && len(text) == 0
	case '#':
		ok = ok && len(text) == 1
	case '$', '!', '=':
		if kind != '$' || string(text) != "-1" {
			h.body = length(maxString) + 2
		}
	case '*', '~', '>':
		if kind != '*' || string(text) != "-1" {
			h.elements = length(maxElements)
		}
	case '%':
		h.elements = 2 * length(maxElements)
	default:
		ok = false
	}
	if !ok {
		return header{}, fmt.Errorf("%w: it sent a line that is malformed, or announces too much", errProtocol)
	}
	return h, nil
}

// A commandCounter finds where commands begin in what rueidis writes: arrays of strings, cut anywhere.
type commandCounter struct {
	kind   byte // of the header that is being written, or 0 between headers
	length int  // the header's number so far
	skip   int  // bytes of a string, and its line end, that are still to come
}

// count returns how many commands begin in p.
func (c *commandCounter) count(p []byte) (commands int64) {
	for i := 0; i < len(p); i++ {
		switch b := p[i]; {
		case c.skip > 0:
			n := min(c.skip, len(p)-i)
			c.skip -= n
			i += n - 1
		case c.kind == 0:
			c.kind, c.length = b, 0
			if b == '*' {
				commands++
			}
		case b == '\n':
			if c.kind == '$' {
				c.skip = c.length + 2
			}
			c.kind = 0
		case b != '\r':
			c.length = c.length*10 + int(b-'0')
		}
	}
	return commands
}
