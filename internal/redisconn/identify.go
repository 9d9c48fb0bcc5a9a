package redisconn

import (
	"context"
	"strings"

	"github.com/redis/rueidis"
)

// A greeting is what a server says of itself in reply to HELLO.
type greeting struct {
	resp3, cluster bool
	role           string // "" if it does not say
}

func (c *Conn) readGreeting(reply rueidis.RedisResult) (greeting, error) {
	fields, err := reply.AsMap()
	if err != nil {
		return greeting{}, c.Explain(err)
	}
	proto := fields["proto"]
	mode := fields["mode"]
	role := fields["role"]
	var g greeting
	version, _ := proto.AsInt64()
	kind, _ := mode.ToString()
	g.resp3, g.cluster = version == 3, kind == "cluster"
	g.role, _ = role.ToString()
	return g, nil
}

// isReplica knows both words: Redis says "replica" in HELLO and "slave" in ROLE, and Kvrocks and
// Dragonfly say "slave" in both.
func isReplica(role string) bool {
	return strings.EqualFold(role, "replica") || strings.EqualFold(role, "slave")
}

// identify learns the server's mode and role. With track, it also learns whether the server offers
// client tracking, which it leaves off.
func (c *Conn) identify(ctx context.Context, protocol string, track bool) error {
	cmds := []rueidis.Completed{c.Command("HELLO", protocol)}
	if track {
		cmds = append(cmds, c.Command("CLIENT", "TRACKING", "ON", "OPTOUT"), c.Command("CLIENT", "TRACKING", "OFF"))
	}
	replies, err := c.DoMulti(ctx, cmds)
	if err != nil {
		return c.Explain(err)
	}
	g, err := c.readGreeting(replies[0])
	if Unsupported(err) || Code(err) == "NOPROTO" {
		return c.askRole(ctx)
	}
	if err != nil {
		return err
	}
	c.Cluster = g.cluster
	c.Replica = isReplica(g.role)
	if track && g.resp3 {
		c.CanPush, err = c.verdict(replies[1].Error())
		if err != nil {
			return err
		}
	}
	if g.role == "" && !c.sentinel {
		return c.askRole(ctx)
	}
	c.probe = []string{"HELLO", protocol}
	return nil
}

// askRole makes ROLE the probe of a server whose HELLO does not tell its role, if it offers that.
func (c *Conn) askRole(ctx context.Context) (err error) {
	offered, err := c.verdict(c.Ask(ctx, "ROLE").Error())
	if err != nil {
		return err
	}
	if offered {
		c.probe = []string{"ROLE"}
	}
	c.Replica, err = c.Probe(ctx)
	return err
}

// Probe makes one round trip, and reports whether the server now says that it is a replica.
// It uses HELLO, which tells the role and which no ACL can deny, or else ROLE, or else PING.
func (c *Conn) Probe(ctx context.Context) (replica bool, err error) {
	reply := c.Ask(ctx, c.probe...)
	if c.probe[0] == "HELLO" {
		g, err := c.readGreeting(reply)
		return isReplica(g.role), err
	}
	if err := reply.Error(); err != nil {
		return false, c.Explain(err)
	}
	words, _ := reply.AsStrSlice() // PING's reply has none
	return len(words) > 0 && isReplica(words[0]), nil
}
