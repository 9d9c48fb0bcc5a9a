package handle_test

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/sqlcache"
)

var concurrentWrites = flag.Int("writes", 30, "how many writes each writer of TestConcurrentWriters makes")

// Writer i has note i, and two users. It moves the note between them, and renames the one that has it.
const (
	writers  = 4
	authorOf = `SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`
	ownRows  = `
		INSERT INTO users (id, name) VALUES (100 + $1, ''), (200 + $1, '');
		INSERT INTO notes VALUES ($1, 100 + $1, '')`
)

// A service reads a note's author through sqlcache, and through an entity whose loader does.
type service struct {
	db      cachedDB
	authors *cache.Entity[int, string]
}

func (in *instance) service() service {
	db := in.cached(sqlcache.Options{})
	return service{db, must(cache.Define(in.cache, cache.Spec[int, string]{
		Name: "author", TTL: time.Hour,
		Load: func(ctx context.Context, note int) (string, error) { return text(ctx, db, authorOf, note) },
	}))}
}

func (s service) read(note int) [2]string {
	ctx := context.Background()
	return [2]string{must(s.authors.Get(ctx, note)), must(text(ctx, s.db, authorOf, note))}
}

// Writers share their catch-ups and take each other's rows from the outbox, while readers keep refilling the results.
func TestConcurrentWritersEachReadTheirOwnWrites(t *testing.T) {
	for _, driver := range []string{"pgx", "sqlite3"} {
		for _, instances := range []int{1, 2} {
			t.Run(fmt.Sprint(driver, ", ", instances), func(t *testing.T) {
				s := newSite(t, driver)
				for note := range writers {
					must(s.outside.Exec(strings.ReplaceAll(ownRows, "$1", fmt.Sprint(note))))
				}
				backend := func(s *setup) { s.Backend = nil }
				if instances > 1 {
					backend = s.onRedis(testserver.Redis(t))
				}
				var fleet []service
				for range instances {
					fleet = append(fleet, s.start(backend).service())
				}
				var work sync.WaitGroup
				for note := range writers {
					own := fleet[note%instances]
					writing, done := context.WithCancel(t.Context())
					work.Go(func() {
						defer done()
						own.writeAndRead(t, note)
					})
					work.Go(func() {
						for i := 0; writing.Err() == nil; i++ {
							fleet[i%instances].read(note)
							time.Sleep(100 * time.Microsecond)
						}
					})
				}
				work.Wait()
			})
		}
	}
}

func (s service) writeAndRead(t *testing.T, note int) {
	names := make(map[int]string)
	user := 100 + note
	for i := range *concurrentWrites {
		if i%3 == 0 {
			user = 300 + 2*note - user
			must(s.db.Exec(`UPDATE notes SET user_id = $1 WHERE id = $2`, user, note))
		} else {
			names[user] = fmt.Sprint("name ", i)
			must(s.db.Exec(`UPDATE users SET name = $1 WHERE id = $2`, names[user], user))
		}
		if got := s.read(note); got != [2]string{names[user], names[user]} {
			t.Errorf("after write %d, note %d's author is %q; want %q", i, note, got, names[user])
			return
		}
	}
}
