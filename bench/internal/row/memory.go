package row

import (
	"fmt"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

func redisMemory(t testserver.TB, size Size) []Finding {
	ours, tracking := recordBytes(t, contender.Lamina, size)
	theirs, _ := recordBytes(t, contender.GoRedis, size)
	aside, asideTracking := recordBytes(t, contender.Aside, size)
	return []Finding{{
		Title:  "Redis memory for a record, generation included",
		Lamina: fmt.Sprintf("%.0f B, %.2f× go-redis/cache", ours, ours/theirs),
		Beside: fmt.Sprintf("go-redis/cache %.0f B, rueidisaside %.0f B", theirs, aside),
		Target: "at most 1.5×", Holds: ours <= 1.5*theirs,
	}, {
		Title:  "Redis's tracking table, for a record just filled",
		Lamina: fmt.Sprintf("%.0f B", tracking),
		Beside: fmt.Sprintf("go-redis/cache none, rueidisaside %.0f B", asideTracking),
	}}
}

// recordBytes returns how much Redis grows for each record, and for its place in the tracking table.
func recordBytes(t testserver.TB, kind contender.Kind, size Size) (data, tracking float64) {
	server := testserver.Redis(t)
	leave := func(c *client) {
		c.Close()
		await(t, "the clients to leave", func() bool { return info(t, server, "clients", "connected_clients") == 1 })
	}
	store := func(n int) {
		c := open(t, kind, contender.Options{Addr: server.Addr()})
		check := witness(t, c, server, inLoader)
		readOnce(t, c, span(0, n))
		check(n)
		leave(c)
	}
	used := func() float64 { return float64(info(t, server, "memory", "used_memory")) }
	untrack := func(limit string) {
		// Redis trims the table only while some client has tracking on.
		defer leave(open(t, contender.Aside, contender.Options{Addr: server.Addr()}))
		server.Do("CONFIG", "SET", "tracking-table-max-keys", "1")
		await(t, "the tracking table to empty", func() bool { return info(t, server, "stats", "tracking_total_keys") <= 1 })
		server.Do("CONFIG", "SET", "tracking-table-max-keys", limit)
	}
	store(batch) // Redis allocates a histogram when it first runs each command
	untrack("1000000")
	server.Do("FLUSHALL", "SYNC")
	empty := used()
	store(size.Keys)
	tracked := used()
	untrack("1")
	full, n := used(), float64(size.Keys)
	return (full - empty) / n, max(tracked-full, 0) / n
}

// entryCost returns what lamina charges its budget for a product.
func entryCost(t testserver.TB, addr string) int64 {
	c := open(t, contender.Lamina, contender.Options{Addr: addr})
	defer c.Close()
	readOnce(t, c, span(0, batch))
	return c.Cache.Stats().LocalBytes / batch
}
