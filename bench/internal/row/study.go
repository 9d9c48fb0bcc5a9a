package row

import (
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

// A Study is a row that is not a race: it measures memory, a ratio or a latency.
type Study struct {
	ID  string // for the -rows flag
	Run func(t testserver.TB, size Size) []Finding
}

// A Finding is one line of a study's outcome.
type Finding struct {
	Title, Lamina, Beside string
	Target                string // "" if it is only reported
	Holds                 bool
}

// Studies returns the rows that are not races.
func Studies() []Study {
	return []Study{
		{"RedisMemory", redisMemory}, {"DropTenant", dropTenant}, {"Propagation", propagation},
		{"Progress", progress}, {"Survival", survival}, {"HitRatio", hitRatio}, {"Heap", heap},
	}
}

// await polls until done.
func await(t testserver.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}
