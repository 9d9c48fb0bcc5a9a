package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
)

// SlotCount is the number of hash slots in a cluster.
const SlotCount = 16384

// A Range is a run of slots, and the primary that owns it.
type Range struct {
	First, Last int
	Addr        string
}

// A Layout is what one server says about who holds the keys.
type Layout struct {
	Ranges   []Range // in order; one for all the slots outside a cluster
	Replicas []string
	Cluster  bool

	// Blind marks a cluster that refuses CLUSTER SLOTS. Ranges is then one node to start from,
	// slots are learnt from redirects, and no Watch is trusted.
	Blind bool
}

// Single returns the layout in which one server holds every key.
func Single(addr string) Layout {
	return Layout{Ranges: []Range{{0, SlotCount - 1, addr}}}
}

// Equal reports whether both are the same, but for their replicas.
func (l Layout) Equal(other Layout) bool {
	return l.Cluster == other.Cluster && l.Blind == other.Blind && slices.Equal(l.Ranges, other.Ranges)
}

// Primaries returns the sorted addresses of the servers that own slots.
func (l Layout) Primaries() []string {
	addrs := make([]string, len(l.Ranges))
	for i, r := range l.Ranges {
		addrs[i] = r.Addr
	}
	slices.Sort(addrs)
	return slices.Compact(addrs)
}

// Slots asks a cluster node for its layout.
func (c *Conn) Slots(ctx context.Context) (Layout, error) {
	rows, err := c.Ask(ctx, "CLUSTER", "SLOTS").ToArray()
	if err != nil {
		return Layout{}, c.Explain(err)
	}
	l := Layout{Cluster: true}
	for _, row := range rows {
		if !c.readRange(&l, row) {
			return Layout{}, fmt.Errorf("redis: %s: malformed reply to CLUSTER SLOTS", c.Addr)
		}
	}
	if len(l.Ranges) == 0 {
		return Layout{}, &ReplyError{Addr: c.Addr, Text: "CLUSTERDOWN the node knows of no slot that has an owner"}
	}
	slices.SortFunc(l.Ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	slices.Sort(l.Replicas)
	l.Replicas = slices.Compact(l.Replicas)
	return l, nil
}

// readRange adds a row of CLUSTER SLOTS: the first slot, the last, the primary, then the replicas.
func (c *Conn) readRange(l *Layout, row rueidis.RedisMessage) bool {
	fields, err := row.ToArray()
	if err != nil || len(fields) < 3 {
		return false
	}
	first, err1 := fields[0].AsInt64()
	last, err2 := fields[1].AsInt64()
	if err1 != nil || err2 != nil || first < 0 || last < first || last >= SlotCount {
		return false
	}
	for i, field := range fields[2:] {
		node, err := field.ToArray()
		if err != nil || len(node) < 2 {
			return false
		}
		host, _ := node[0].ToString() // null, like empty, stands for the host that was asked
		if host == unknownHost && len(node) > 3 {
			metadata, _ := node[3].AsStrMap()
			host = metadata["ip"]
		}
		port, err := node[1].AsInt64()
		if err != nil {
			return false
		}
		addr := resolve(c.Addr, host, strconv.FormatInt(port, 10))
		if i == 0 {
			l.Ranges = append(l.Ranges, Range{int(first), int(last), addr})
		} else {
			l.Replicas = append(l.Replicas, addr)
		}
	}
	return true
}

// unknownHost is what a cluster that prefers host names announces for a node that has none.
const unknownHost = "?"

// Redirect returns the address that the server at from means by the target of a MOVED or ASK reply,
// such as 10.0.0.1:6381, where an IPv6 host has no brackets. If the host is unknown and only one
// other member of l has the port, that member is meant.
func (l Layout) Redirect(from, target string) (addr string, ok bool) {
	i := strings.LastIndexByte(target, ':')
	if i < 0 {
		return "", false
	}
	host := strings.Trim(target[:i], "[]")
	port := target[i+1:]
	if host == unknownHost {
		members := slices.DeleteFunc(slices.Concat(l.Primaries(), l.Replicas), func(member string) bool {
			return member == from || !strings.HasSuffix(member, target[i:])
		})
		if len(members) == 1 {
			return members[0], true
		}
	}
	return resolve(from, host, port), true
}

// resolve returns the address that the server at from means by host and port.
func resolve(from, host, port string) string {
	if host == "" || host == unknownHost {
		host = hostOf(from)
	}
	return net.JoinHostPort(host, port)
}

// Monitored asks a sentinel where the primary is.
func (c *Conn) Monitored(ctx context.Context) (Layout, error) {
	addr, err := c.Ask(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", c.config.option.Sentinel.MasterSet).AsStrSlice()
	if rueidis.IsRedisNil(err) || err == nil && len(addr) != 2 {
		return Layout{}, fmt.Errorf("redis: %s: the sentinel monitors no primary named %q; check the name (%w)",
			c.Addr, c.config.option.Sentinel.MasterSet, backend.ErrRefused)
	}
	if err != nil {
		return Layout{}, c.Explain(err)
	}
	return Single(resolve(c.Addr, addr[0], addr[1])), nil
}

// LastFailover asks a sentinel for the number of the last failover it knows of, and is 0 if it will not say.
func (c *Conn) LastFailover(ctx context.Context) uint64 {
	state, _ := c.Ask(ctx, "SENTINEL", "MASTER", c.config.option.Sentinel.MasterSet).AsStrMap()
	number, _ := strconv.ParseUint(state["config-epoch"], 10, 64)
	return number
}

// Primaries connects to every primary, as told by the first seed that answers. The connections
// are not tracked, and the caller closes them.
func (c *Config) Primaries(ctx context.Context) ([]*Conn, error) {
	var errs []error
	for _, seed := range c.Seeds() {
		layout, err := c.ask(ctx, seed)
		if err == nil {
			return c.dialAll(ctx, layout.Primaries())
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

func (c *Config) ask(ctx context.Context, seed string) (Layout, error) {
	use := Plain
	if c.Sentinel() {
		use = Sentinel
	}
	conn, err := c.Dial(ctx, seed, use, nil)
	if err != nil {
		return Layout{}, err
	}
	defer conn.Close()
	switch {
	case use == Sentinel:
		return conn.Monitored(ctx)
	case conn.Cluster || len(c.Seeds()) > 1:
		return conn.Slots(ctx)
	case conn.Replica:
		return Layout{}, ReplicaError(seed)
	default:
		return Single(seed), nil
	}
}

func (c *Config) dialAll(ctx context.Context, addrs []string) ([]*Conn, error) {
	var conns []*Conn
	for _, addr := range addrs {
		conn, err := c.Dial(ctx, addr, Plain, nil)
		if err != nil {
			for _, conn := range conns {
				conn.Close()
			}
			return nil, err
		}
		conns = append(conns, conn)
	}
	return conns, nil
}

// ReplicaError returns the error for finding a replica at addr.
func ReplicaError(addr string) error {
	return &ReplyError{Addr: addr, Text: "READONLY the server is a replica, whose data may be old; connect to the primary"}
}
