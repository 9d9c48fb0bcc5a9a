package redisconn

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
)

// A ReplyError is a server's error reply. It matches one of the errors of package backend,
// unless it is a proxy's report that it could not reach the server.
type ReplyError struct {
	Addr string // the server
	Text string // the reply, without a leading "ERR"

	kind error // what it matches, where Text does not tell
}

// Error implements error.
func (e *ReplyError) Error() string {
	return fmt.Sprintf("redis: %s: %s: %s", e.Addr, strings.TrimPrefix(e.Unwrap().Error(), "backend: "), e.Text)
}

// Code returns the reply's first word, such as "READONLY".
func (e *ReplyError) Code() string {
	code, _, _ := strings.Cut(e.Text, " ")
	return code
}

var errBehindProxy = errors.New("the server behind the proxy is out of reach")

// proxyFailure matches what proxies say when their server is gone. twemproxy sends the system's text
// for the socket's error, and Envoy speaks of its upstream.
var proxyFailure = regexp.MustCompile(`(?i)connection (refused|reset|aborted|timed out)|operation timed out|` +
	`broken pipe|unreachable|no route to host|(host|network) is down|not connected|upstream`)

// coded reports whether the reply has a code other than ERR, such as LOADING. Those are Redis's own.
func (e *ReplyError) coded() bool {
	code := e.Code()
	return len(code) > 2 && code == strings.ToUpper(code)
}

// OfRead says that the reply answered a plain read. Redis has a code for each refusal of one, so
// any other error is a proxy's, whatever its words.
func (e *ReplyError) OfRead() {
	if !e.coded() && !e.Unsupported() && errors.Is(e, backend.ErrRefused) {
		e.kind = errBehindProxy
	}
}

// Unwrap returns backend.ErrAuth, backend.ErrWrongType, backend.ErrRefused, or the error of a proxy.
func (e *ReplyError) Unwrap() error {
	switch code := e.Code(); {
	case e.kind != nil:
		return e.kind
	case code == "WRONGTYPE", strings.HasPrefix(e.Text, "Invalid argument: WRONGTYPE"): // the last is Kvrocks's
		return backend.ErrWrongType
	case code == "NOAUTH", code == "WRONGPASS", code == "AUTH", // "AUTH <password> called without any password..."
		strings.HasPrefix(strings.ToLower(e.Text), "invalid password"), strings.HasPrefix(e.Text, "Client sent AUTH"):
		return backend.ErrAuth
	case !e.coded() && proxyFailure.MatchString(e.Text):
		return errBehindProxy
	default:
		return backend.ErrRefused
	}
}

// Unsupported reports whether the server lacks the command, or denies it to this user.
func (e *ReplyError) Unsupported() bool { return unsupported.MatchString(e.Text) }

var unsupported = regexp.MustCompile(`(?i)unknown|unsupported|not allowed|permissions to run`)

// Code returns the first word of the reply if err is a [*ReplyError], and otherwise "".
func Code(err error) string {
	if reply, ok := errors.AsType[*ReplyError](err); ok {
		return reply.Code()
	}
	return ""
}

// Unsupported reports whether err says that the server lacks the command, or denies it to this user.
func Unsupported(err error) bool {
	reply, ok := errors.AsType[*ReplyError](err)
	return ok && reply.Unsupported()
}

// Explain turns an error from rueidis into one that names the server and shows no password.
// An error reply becomes a [*ReplyError].
func (c *Conn) Explain(err error) error {
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		// A server that does not know HELLO or AUTH quotes their arguments.
		text, _, _ := strings.Cut(reply.Error(), ", with args beginning")
		return &ReplyError{Addr: c.Addr, Text: text}
	}
	return fmt.Errorf("redis: %s: %w", c.Addr, err)
}

// hide removes passwords from the error of a handshake, which is the only time one is sent.
func hide(err error, passwords ...string) error {
	for _, password := range passwords {
		if reply, ok := errors.AsType[*ReplyError](err); ok && password != "" {
			reply.kind = reply.Unwrap()
			reply.Text = strings.ReplaceAll(reply.Text, password, "***")
		}
	}
	return err
}
