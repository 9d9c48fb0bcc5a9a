package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"
)

// quietFor is how long a subscription may be silent before it sends a PING, and then before it ends.
const quietFor = 5 * time.Second

// Subscribe listens to a channel until ctx or the connection ends. It calls begun when the server has
// confirmed that, and heard with each message, both on the goroutine that reads. The connection is
// of no other use afterwards. A refusal is a [*ReplyError].
//
// It writes its commands past rueidis, which would open a second socket for them under RESP2.
func (c *Conn) Subscribe(ctx context.Context, channel string, begun func(), heard func(message string)) error {
	var alive atomic.Bool
	refusal := make(chan string, 1)
	c.socket.replies.heard.Store(new(func(p *push) {
		alive.Store(true)
		switch {
		case p.failed && strings.Contains(p.words[0], "'ping'"): // a refusal shows as much life as a PONG
		case p.failed:
			select {
			case refusal <- p.words[0]:
			default:
			}
		case p.words[0] == "subscribe":
			begun()
		case p.words[0] == "message" && len(p.words) == 3:
			heard(p.words[2])
		}
	}))
	c.socket.replies.subscribed.Store(true)

	check := time.NewTicker(quietFor)
	defer check.Stop()
	err := c.socket.send("SUBSCRIBE", channel)
	for awaited := true; err == nil; {
		select {
		case text := <-refusal:
			return &ReplyError{Addr: c.Addr, Text: strings.TrimPrefix(text, "ERR ")}
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.Done():
			err = net.ErrClosed
		case <-check.C:
			switch {
			case alive.Swap(false):
				awaited = false
			case awaited:
				err = errors.New("the server has gone silent")
			default:
				awaited = true
				err = c.socket.send("PING")
			}
		}
	}
	return c.Explain(fmt.Errorf("listening to %s: %w", channel, err))
}
