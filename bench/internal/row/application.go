package row

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	applicationRace = traffic{}.race("App", "An application on sqlcache, 5% writes", 4)
	noRepeatRace    = traffic{neverRepeats: true}.race("AppNoRepeat", "The same, when no query repeats", 0.85)
	dropAllRace     = traffic{dropsAll: true}.race("AppDropAll", "The same, when each write changes every result", 0.85)
)

// The sizes in the tracker's schema.
const (
	usersEach    = 10 // tenant
	projectsEach = 5  // tenant
	tasksEach    = 400
)

// traffic describes the requests to the tracker. Its users, their projects and their tasks are all skewed.
type traffic struct{ neverRepeats, dropsAll bool }

func (tr traffic) race(id, title string, target float64) Race {
	return Race{ID: id, Title: title, SmallOnly: true, Entrants: []Entrant{
		{Name: "lamina", Start: tr.start(true)},
		{Name: "no cache", Target: target, Start: tr.start(false)},
	}}
}

// requests returns a source of request lines, the same for each entrant.
func (tr traffic) requests(tenants int) func() string {
	var mu sync.Mutex
	random, after := seeded(), -1
	skewed := func(n int) func() int {
		z := rand.NewZipf(random, 1.2, 1, uint64(n-1))
		return func() int { return int(z.Uint64()) }
	}
	users := shuffled(tenants * usersEach)
	anyUser := skewed(tenants * usersEach)
	anyProject := skewed(projectsEach)
	anyTask := skewed(tasksEach)
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		user := users[anyUser()]
		project := user/usersEach*projectsEach + anyProject()
		route, n := "GET /comments", project*tasksEach+anyTask()
		switch kind := random.IntN(200); {
		case kind < 10 && tr.dropsAll:
			route, n = "POST /settings", 1
		case kind < 5:
			route = "POST /done"
		case kind < 10:
			route = "POST /comments"
		case kind < 90:
			route, n = "GET /tasks", project
		case kind < 140:
			route, n = "GET /counts", project
		}
		if tr.neverRepeats {
			after--
		}
		return fmt.Sprintf("%s/%d?user=%d&after=%d", route, n, user, after)
	}
}

// start times the application, PostgreSQL and Redis. The callers are in this process.
func (tr traffic) start(cached bool) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		// A process that ends takes its time with it, so PostgreSQL starts none of its own.
		database := testserver.Postgres(t, "autovacuum=off", "max_parallel_workers_per_gather=0", "shared_buffers=256MB")
		tenants, addr := max(size.Keys/200, 2), testserver.FreeAddr(t)
		servers := []*testserver.Server{database.Server}
		args := []string{
			build(t, ".", "./internal/tracker"), "-listen", addr, "-database", database.URL(), "-tenants", strconv.Itoa(tenants),
		}
		if cached {
			b := startBackend(t, contender.Standalone)
			servers = append(servers, b.servers...)
			args = append(args, "-redis", "redis://"+b.addr)
		}
		servers = append(servers, testserver.Command(t, addr, args...))

		callers, next := dial(t, addr, wireCallers), tr.requests(tenants)
		run := func(n int) error {
			return share(wireCallers, n, func(_, n int) (err error) {
				for ; n > 0 && err == nil; n-- {
					_, err = callers.send(next())
				}
				return err
			})
		}
		must(t, run(size.Keys))
		return Runner{
			Limit: size.Keys / 5, Servers: servers, OnlyServers: true,
			Turn: func() (func(int) error, func(int)) { return run, func(int) {} }, // send has checked each status
		}
	}
}
