package redisconn

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
)

// A ReplyError is a server's error reply. It matches one of the errors of package backend.
type ReplyError struct {
	Addr string // the server
	Text string // the reply, without a leading "ERR"

	kind error // what it matched before a password was removed from Text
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

// Unwrap returns backend.ErrAuth, backend.ErrWrongType or backend.ErrRefused.
func (e *ReplyError) Unwrap() error {
	switch code := e.Code(); {
	case e.kind != nil:
		return e.kind
	case code == "WRONGTYPE":
		return backend.ErrWrongType
	case code == "NOAUTH", code == "WRONGPASS", code == "AUTH", // the last: "AUTH <password> called without any password configured"
		strings.HasPrefix(e.Text, "invalid password"), strings.HasPrefix(e.Text, "Client sent AUTH"):
		return backend.ErrAuth
	default:
		return backend.ErrRefused
	}
}

// Unsupported reports whether the server lacks the command, or denies it to this user.
func (e *ReplyError) Unsupported() bool {
	text := strings.ToLower(e.Text)
	return strings.Contains(text, "unknown") || strings.Contains(text, "unsupported") ||
		strings.Contains(text, "not allowed") || strings.Contains(text, "permissions to run")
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
