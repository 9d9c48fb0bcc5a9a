package redisconn

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/redis/rueidis"
)

// echoServer answers ECHO, GET and MGET with their arguments and all else with an error, each after delay.
func echoServer(conn net.Conn, delay time.Duration) {
	type reply struct {
		text string
		due  time.Time
	}
	replies := make(chan reply, 1<<16)
	defer close(replies)
	go func() {
		for r := range replies {
			time.Sleep(time.Until(r.due))
			_, _ = io.WriteString(conn, r.text)
		}
	}()
	commands := replyFilter{in: bufio.NewReader(conn)}
	commands.subscribed.Store(true)
	commands.heard.Store(new(func(p *push) {
		text := "-ERR unknown command '" + p.words[0] + "'\r\n"
		switch p.words[0] {
		case "ECHO", "PING", "GET":
			text = "+" + p.words[len(p.words)-1] + "\r\n"
		case "MGET":
			text = "*" + strconv.Itoa(len(p.words)-1) + "\r\n+" + strings.Join(p.words[1:], "\r\n+") + "\r\n"
		}
		replies <- reply{text, time.Now().Add(delay)}
	}))
	_, _ = commands.Read(make([]byte, 1))
}

// dialEcho connects to an echoServer, inside a synctest bubble.
func dialEcho(t *testing.T, roundTrip time.Duration) *Conn {
	config, err := Parse("redis://server.test", &rueidis.ClientOption{
		DialCtxFn: func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
			client, server := net.Pipe()
			go echoServer(server, roundTrip)
			return client, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	c, err := config.Dial(t.Context(), config.Seeds()[0], Plain, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		time.Sleep(time.Minute) // for the server's late replies
	})
	return c
}

// Left to itself, rueidis pings after one second.
func TestIdleConnectionSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dialEcho(t, 0)
		synctest.Wait()
		_, before := c.Activity()
		time.Sleep(time.Hour)
		if _, after := c.Activity(); after != before || c.Ended() {
			t.Errorf("an idle connection read %d times; ended: %v", after-before, c.Ended())
		}
	})
}

// An overtaken context has passed its deadline, and is cancelled as soon as rueidis has seen that. A cache's
// context then changes its error.
type overtaken struct {
	context.Context
	seen bool
}

func (c *overtaken) Err() error {
	if c.seen {
		return context.Canceled
	}
	err := c.Context.Err()
	c.seen = err != nil
	return err
}

// rueidis ignores a context while its ring is full.
func TestAbandonedCallKeepsItsPlaceUntilItsReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 100 * time.Millisecond
		c := dialEcho(t, roundTrip)
		ctx, cancel := context.WithTimeout(t.Context(), roundTrip/2)
		defer cancel()
		c.Ask(&overtaken{Context: ctx}, "PING")
		if waiting, _ := c.Activity(); !waiting {
			t.Error("the call gave up its place while it held a slot of the ring")
		}
		time.Sleep(2 * roundTrip)
		if waiting, _ := c.Activity(); waiting {
			t.Error("the call kept its place after its reply")
		}
	})
}

// With a place for each call, 3,000 calls would take 12 round trips.
func TestCallsBeyondThePlacesShareThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 20 * time.Millisecond
		c := dialEcho(t, roundTrip)
		start := time.Now()
		var callers sync.WaitGroup
		for i := range 3000 {
			callers.Go(func() {
				want := strconv.Itoa(i)
				replies, err := c.Send(t.Context(), Trip{Cmds: []rueidis.Completed{c.Command("PING"), c.Command("ECHO", want)}})
				if err != nil {
					t.Error(err)
				} else if got, _ := replies.Cmd(1).ToString(); got != want {
					t.Errorf("call %s got the reply %q", want, got)
				}
			})
		}
		callers.Wait()
		if took := time.Since(start); took > 2*roundTrip {
			t.Errorf("the calls took %d round trips, want 2", took/roundTrip)
		}
	})
}

// A caller that leaves takes nothing from the others, and each gets the replies to its own commands and keys.
func TestCallersShareTripsAndKeepTheirOwnReplies(t *testing.T) {
	for _, roundTrip := range []time.Duration{quickTrip / 2, 10 * quickTrip} {
		synctest.Test(t, func(t *testing.T) {
			c := dialEcho(t, roundTrip)
			var callers sync.WaitGroup
			var shared atomic.Int32
			for i := range 1000 {
				callers.Go(func() {
					name := strconv.Itoa(i)
					trip := Trip{Keys: []string{name + "a", name + "b", name + "c"}[:1+i%3]}
					if i%2 == 0 {
						trip.Cmds = []rueidis.Completed{c.Command("ECHO", name)}
					}
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%10)*time.Hour+roundTrip/2)
					defer cancel()
					replies, err := c.Send(ctx, trip)
					if leaves := i%10 == 0; err != nil || leaves {
						if !leaves || err == nil && replies.Key(0).Error() == nil {
							t.Errorf("caller %d got the error %v", i, err)
						}
						return
					}
					for j, key := range trip.Keys {
						if got, err := replies.Key(j).ToString(); got != key {
							t.Errorf("the key %s has the value %q: %v", key, got, err)
						}
					}
					if i%2 == 0 {
						if got, err := replies.Cmd(0).ToString(); got != name {
							t.Errorf("caller %d got the reply %q: %v", i, got, err)
						}
					}
					if replies.keys > len(trip.Keys) {
						shared.Add(1)
					}
				})
			}
			callers.Wait()
			if n := shared.Load(); n < 500 {
				t.Errorf("only %d callers shared a trip", n)
			}
		})
	}
}

func TestFilterPassesRepliesHoweverTheyAreCut(t *testing.T) {
	const invalidation = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n"
	const stream = "+OK\r\n|$-1\r\n|*3\r\n|$3\r\n*\r\n\r\n|*0\r\n|%1\r\n+a\r\n|*1\r\n|_\r\n|$0\r\n\r\n:-1\r\n|#t\r\n"
	in := strings.NewReader(strings.ReplaceAll(stream, "|", invalidation))
	f := replyFilter{in: bufio.NewReader(iotest.OneByteReader(in))}
	f.owed.Store(6)
	pushes := 0
	f.heard.Store(new(func(*push) { pushes++ }))
	got, err := io.ReadAll(iotest.OneByteReader(&f))
	if want := strings.ReplaceAll(stream, "|", ""); string(got) != want || err != nil || pushes != 9 || f.owed.Load() != 0 {
		t.Errorf("got %q, %v, %d pushes and %d replies owed; want %q and 9 pushes", got, err, pushes, f.owed.Load(), want)
	}
}

func TestCommandsAreCountedHoweverTheyAreCut(t *testing.T) {
	stream := bytes.Repeat([]byte("*3\r\n$3\r\nSET\r\n$0\r\n\r\n$12\r\n*1\r\n$2\r\n*\n\r\n\r\n"), 100)
	random := rand.New(rand.NewPCG(1, 2))
	var counter commandCounter
	var commands int64
	for len(stream) > 0 {
		n := min(len(stream), random.IntN(20))
		commands, stream = commands+counter.count(stream[:n]), stream[n:]
	}
	if commands != 100 {
		t.Errorf("counted %d commands, want 100", commands)
	}
}
