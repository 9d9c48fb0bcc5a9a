package row

import (
	"fmt"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

func redisMemory(t testserver.TB, size Size) []Finding {
	ours, theirs, aside := recordBytes(t, contender.Lamina, size), recordBytes(t, contender.GoRedis, size), recordBytes(t, contender.Aside, size)
	return []Finding{{
		Title:  "Redis memory for a record, generation included",
		Lamina: fmt.Sprintf("%.0f B, %.2f× go-redis/cache", ours, ours/theirs),
		Beside: fmt.Sprintf("go-redis/cache %.0f B, rueidisaside %.0f B", theirs, aside),
		Target: "at most 1.5×", Holds: ours <= 1.5*theirs,
	}}
}

// recordBytes returns how much Redis grows for each record.
func recordBytes(t testserver.TB, kind contender.Kind, size Size) float64 {
	server := testserver.Redis(t)
	store := func(n int) {
		c := open(t, kind, contender.Options{Addr: server.Addr()})
		check := witness(t, c, server, inLoader)
		readOnce(t, c, span(0, n))
		check(n)
		c.Close()
		await(t, "the clients to leave", func() bool { return info(t, server, "clients", "connected_clients") == 1 })
	}
	store(batch) // Redis allocates a histogram when it first runs each command
	server.Do("FLUSHALL", "SYNC")
	empty := info(t, server, "memory", "used_memory")
	store(size.Keys)
	return float64(info(t, server, "memory", "used_memory")-empty) / float64(size.Keys)
}
