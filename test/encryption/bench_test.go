package encryption_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	records = 6400
	readers = 64
)

type user struct {
	ID    int64
	Name  string
	Bio   string
	Roles []string
}

type setup struct {
	name       string
	encryption *cache.Encryption
	hide       bool
}

// start returns a new instance's entity, once its connection is up.
func (s setup) start(b *testing.B, server *testserver.RedisServer) (*cache.Cache, *cache.Entity[string, user]) {
	c := instance(b, server, s.encryption)
	e, err := cache.Define(c, cache.Spec[string, user]{
		Name: s.name, TTL: time.Hour, HideIDs: s.hide,
		Load: func(context.Context, string) (user, error) {
			return user{915, "Zoë Example", strings.Repeat("x", 200), []string{"admin", "billing"}}, nil
		},
	})
	check(b, err)
	_, err = e.Get(b.Context(), "first")
	check(b, err)
	return c, e
}

// readAll reads each id once, and returns the time that a read took.
func readAll(b *testing.B, e *cache.Entity[string, user], ids []string) float64 {
	runtime.GC()
	start := time.Now()
	var wg sync.WaitGroup
	for share := range slices.Chunk(ids, len(ids)/readers) {
		wg.Go(func() {
			for _, id := range share {
				if _, err := e.Get(context.Background(), id); err != nil {
					b.Error(err)
				}
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(len(ids))
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkHits reports the time of a hit in each tier with encryption, and with hidden ids too, as the median ratio
// to that of a plain hit in the same round. In each round a new instance reads every record from Redis, and then locally.
func BenchmarkHits(b *testing.B) {
	server, ids := testserver.Redis(b), make([]string, records)
	for i := range ids {
		ids[i] = fmt.Sprintf("user%d@example.com", i)
	}
	setups := []setup{{"plain", nil, false}, {"encrypted", encryption, false}, {"hidden", encryption, true}}
	for _, s := range setups {
		c, e := s.start(b, server)
		readAll(b, e, ids)
		check(b, c.Close())
	}
	results := map[string][]float64{}
	for b.Loop() {
		l1, l2 := map[string]float64{}, map[string]float64{}
		for _, s := range setups {
			c, e := s.start(b, server)
			l2[s.name] = readAll(b, e, ids)
			l1[s.name] = readAll(b, e, slices.Repeat(ids, 10))
			if loads := c.Stats().Entities[s.name].Loads; loads > 0 {
				b.Fatalf("%s: %d reads were not hits", s.name, loads)
			}
			check(b, c.Close())
		}
		for tier, times := range map[string]map[string]float64{"L1": l1, "L2": l2} {
			for name, t := range times {
				if name == "plain" {
					results[tier+"-plain-ns"] = append(results[tier+"-plain-ns"], t)
				} else {
					results[tier+"-"+name+"/plain"] = append(results[tier+"-"+name+"/plain"], t/times["plain"])
				}
			}
		}
		setups = append(setups[1:], setups[0]) // so that none always runs first
	}
	for unit, values := range results {
		b.ReportMetric(median(values), unit)
	}
}
