package redisconn

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/lamina/lamina/backend"
)

// Describe asks the server who it is, and how far its replicas have got. The result is Anonymous,
// with an empty Process, if the server will not say.
func (c *Conn) Describe(ctx context.Context) (backend.Primary, error) {
	if c.Fragile {
		return backend.Primary{Anonymous: true}, nil
	}
	// No section is named, because Redis 6 accepts only one.
	text, err := c.Ask(ctx, "INFO").ToString()
	if err != nil {
		err = c.Explain(err)
		if code := Code(err); code != "" && code != "BUSY" && !errors.Is(err, backend.ErrAuth) {
			return backend.Primary{Anonymous: true}, nil
		}
		return backend.Primary{}, err
	}
	info := parseFields(text, "\n", ":")
	switch {
	case info["loading"] == "1":
		return backend.Primary{}, &ReplyError{Addr: c.Addr, Text: "LOADING the server is loading its data"}
	case info["role"] == "slave":
		return backend.Primary{}, ReplicaError(c.Addr)
	}
	return info.primary(), nil
}

// fields are the names and values of a reply to INFO, or of one of its lines.
type fields map[string]string

func parseFields(text, between, within string) fields {
	f := fields{}
	for field := range strings.SplitSeq(text, between) {
		if name, value, ok := strings.Cut(strings.TrimSpace(field), within); ok {
			f[name] = value
		}
	}
	return f
}

// number is 0 for a field that is missing.
func (f fields) number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

func (f fields) primary() backend.Primary {
	p := backend.Primary{Process: f["run_id"], Stream: f["master_replid"], Offset: f.number("master_repl_offset")}
	if p.Process == "" || p.Stream == "" {
		return backend.Primary{Anonymous: true}
	}
	// Redis 6 does not say whether it loaded keys, and no version counts those of an append-only file.
	loaded, counted := f["rdb_last_load_keys_loaded"]
	p.Restored = loaded != "0" || f["aof_enabled"] == "1"

	// From Redis 7, a primary that starts from a snapshot names the snapshot's stream as a promoted
	// replica would. Only a replica has received any of that stream.
	received := !counted || f.number("total_net_repl_input_bytes") > 0
	if next := f.number("second_repl_offset"); next > 0 && received {
		p.Parent, p.ParentOffset = f["master_replid2"], next-1
	}

	if limit := f.number("maxmemory"); limit > 0 && f["maxmemory_policy"] != "noeviction" {
		p.Fullness = float64(f.number("used_memory")) / float64(limit)
	}

	p.Followed = f["repl_backlog_active"] == "1"
	for i := 0; f["slave"+strconv.Itoa(i)] != ""; i++ {
		replica := parseFields(f["slave"+strconv.Itoa(i)], ",", "=")
		offset := replica.number("offset") // 0 while it is still copying the data
		if offset == 0 && replica["port"] == "0" {
			continue // it is a backup, such as redis-cli --rdb: it confirms nothing, and cannot be promoted
		}
		p.Replicas++
		if p.Replicas == 1 || offset < p.Confirmed {
			p.Confirmed = offset
		}
	}
	return p
}
