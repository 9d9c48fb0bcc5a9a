package redis_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// These benchmarks run a fixed scene once, so give them -benchtime 1x.

func cpuSeconds(s *testserver.RedisServer) (total float64) {
	for _, name := range []string{"used_cpu_sys:", "used_cpu_user:"} {
		_, rest, _ := strings.Cut(s.Do("INFO", "cpu").Text, name)
		var seconds float64
		_, _ = fmt.Sscan(rest, &seconds)
		total += seconds
	}
	return total
}

// BenchmarkTracking sends a fleet's fills on bare connections, since the backend has no mode in which
// only the wide generations are tracked by prefix. Each new record is then read by a quarter of the
// instances, so that the tracking table takes its real size.
func BenchmarkTracking(b *testing.B) {
	const fills, perSecond = 2000, 1000
	modes := [][]string{
		{"keys", "OPTOUT"},
		{"wide-prefixes", "OPTOUT", "BCAST PREFIX s:gen:all PREFIX s:gen:entity: PREFIX s:gen:scope: PREFIX s:gen:tag"},
		{"prefix", "BCAST PREFIX s:gen:"},
	}
	for _, instances := range []int{4, 50} {
		for _, mode := range modes {
			b.Run(fmt.Sprint(instances, "/", mode[0]), func(b *testing.B) {
				s := testserver.Redis(b)
				var conns []net.Conn
				for _, tracking := range mode[1:] {
					for range instances {
						conn, err := dialTCP(b.Context(), s.Addr())
						if err != nil {
							b.Fatal(err)
						}
						defer conn.Close()
						fmt.Fprintf(conn, "HELLO 3\r\nCLIENT TRACKING ON %s\r\n", tracking)
						go io.Copy(io.Discard, conn)
						conns = append(conns, conn)
					}
				}
				eventually(b, "tracking", func() bool { return s.Stat("tracking_clients:") == len(conns) })
				cpu, sent, start := cpuSeconds(s), s.Stat("total_net_output_bytes:"), time.Now()
				paced(fills, perSecond, func(i int) {
					for _, trip := range []string{
						"GETEX s:e:#\r\nGET s:gen:record:#\r\n",
						"SET s:gen:record:# 2305843009213693952 NX PX 99000\r\nGET s:gen:record:#\r\nSET s:l:# held NX PX 3000\r\n",
						"SET s:e:# " + strings.Repeat("x", 256) + " PX 99000\r\nGET s:gen:record:#\r\nDEL s:l:#\r\n",
					} {
						io.WriteString(conns[i%instances], strings.ReplaceAll(trip, "#", strconv.Itoa(i)))
						time.Sleep(time.Millisecond)
					}
				})
				took := time.Since(start).Seconds()
				b.ReportMetric(100*(cpuSeconds(s)-cpu)/took, "server-cpu-%")
				b.ReportMetric(float64(s.Stat("total_net_output_bytes:")-sent)/took/1000, "sent-kB/s")

				hits := s.Stat("keyspace_hits:")
				for _, conn := range conns[:instances/4] {
					for i := range fills {
						fmt.Fprintf(conn, "GET s:gen:record:%d\r\n", i)
					}
				}
				eventually(b, "the reads", func() bool { return s.Stat("keyspace_hits:") >= hits+instances/4*fills })
				b.ReportMetric(float64(s.Stat("tracking_total_items:")), "table-items")
			})
		}
	}
}

// BenchmarkInvalidationWithoutTracking times an invalidation, until another instance loads again.
func BenchmarkInvalidationWithoutTracking(b *testing.B) {
	s := testserver.Redis(b, user(untracked)...)
	url := withUser(s.URL(), "app:sesame")
	reader, writer := startInstance(b, url, sized(100)), startInstance(b, url, sized(100))
	reader.read(b, 0)
	awaitSubscribers(b, s, 1)
	times := make([]time.Duration, 2000)
	for i := range times {
		loads, start := reader.loads.Load(), time.Now()
		if err := writer.Invalidate(b.Context(), 0); err != nil {
			b.Fatal(err)
		}
		for reader.read(b, 0); reader.loads.Load() == loads; reader.read(b, 0) {
			time.Sleep(50 * time.Microsecond)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkDistantServer reads 14,000 ids a second from a Redis that is 20 ms away and has them all.
func BenchmarkDistantServer(b *testing.B) {
	const ids, perSecond = 20_000, 14_000
	s := testserver.Redis(b)
	startInstance(b, s.URL(), sized(100)).readAll(b, 0, ids)
	link := testserver.Link(b, s.Addr())
	link.Delay(10 * time.Millisecond)
	in := startInstance(b, link.URL(), sized(100), defaultTimeout, noLocalRoom)
	in.read(b, 0)
	paced(5*perSecond, perSecond, func(i int) { in.read(b, i%ids) })
	b.ReportMetric(100*float64(in.loads.Load())/(5*perSecond), "loaded-%")
}

// BenchmarkLargeBesideSmall reads 500 small values a second over a link of 1 Gbit/s, beside a burst
// of large ones each second.
func BenchmarkLargeBesideSmall(b *testing.B) {
	for _, burst := range []struct{ values, mib int }{{6, 7}, {48, 1}} {
		b.Run(fmt.Sprintf("%dx%dMiB", burst.values, burst.mib), func(b *testing.B) {
			const smallReads, perSecond = 3000, 500
			var smallLoads sync.Map
			size := func(id int) int {
				if id < 0 {
					return burst.mib << 20
				}
				smallLoads.Store(id, true)
				return 100
			}
			s := testserver.Redis(b)
			startInstance(b, s.URL(), size).readAll(b, -burst.values, burst.values+smallReads)
			smallLoads.Clear()
			link := testserver.Link(b, s.Addr())
			link.Throttle(125_000_000)
			in := startInstance(b, link.URL(), size, defaultTimeout, noLocalRoom)
			paced(smallReads, perSecond, func(i int) {
				if in.read(b, i); i%perSecond == 10 {
					paced(burst.values, 1e9, func(j int) { in.read(b, -1-j) })
				}
			})
			loaded := 0
			for range smallLoads.Range {
				loaded++
			}
			b.ReportMetric(100*float64(loaded)/smallReads, "small-loaded-%")
		})
	}
}

// BenchmarkFullServer reads Zipf-distributed ids whose values would fill a 16 MB Redis three times.
// It counts the misses of a cache with 4 MiB in the process, and of plain GET and SET.
func BenchmarkFullServer(b *testing.B) {
	const size, ids, reads, perSecond = 1000, 48_000, 100_000, 10_000
	missShare := func(read func(id int), misses func() int64) float64 {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, ids-1)
		trace := make([]int, 2*reads)
		for i := range trace {
			trace[i] = int(zipf.Uint64())
		}
		paced(reads, perSecond, func(i int) { read(trace[i]) })
		before := misses()
		paced(reads, perSecond, func(i int) { read(trace[reads+i]) })
		return 100 * float64(misses()-before) / reads
	}
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "volatile-ttl", "allkeys-random"} {
		b.Run(policy, func(b *testing.B) {
			args := []string{"--maxmemory", "16mb", "--maxmemory-policy", policy}
			plain := testserver.Redis(b, args...)
			c, value := open(b, plain.URL(), nil), strings.Repeat("x", size)
			var peer float64
			var both sync.WaitGroup
			both.Go(func() {
				peer = missShare(func(id int) {
					if key := "item:" + strconv.Itoa(id); !c.try(get(key))[0].OK {
						c.try(set(key, value))
					}
				}, func() int64 { return int64(plain.Stat("cmdstat_set:calls=")) })
			})
			in := startInstance(b, testserver.Redis(b, args...).URL(), sized(size), func(c *cache.Config) { c.LocalBytes = 4 << 20 })
			ours := missShare(func(id int) { in.read(b, id) }, in.loads.Load)
			both.Wait()
			b.ReportMetric(ours, "miss-%")
			b.ReportMetric(peer, "plain-miss-%")
			b.ReportMetric(ours/peer, "ratio")
		})
	}
}

// BenchmarkHotBesideOneOff keeps 2,000 records in the process for 100 s, while 1,000 keys a second
// that are read once go through a Redis of 32 MB. It counts how often the hot records load again.
func BenchmarkHotBesideOneOff(b *testing.B) {
	const hotIDs, perSecond, seconds = 2000, 1000, 100
	s := testserver.Redis(b, "--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru")
	hot := startInstance(b, s.URL(), sized(100))
	other := startInstance(b, s.URL(), sized(2000), noLocalRoom, func(c *cache.Config) { c.Service = "other" })
	hot.readAll(b, 0, hotIDs)
	drops, generation := 0, s.Do("GET", "shop:gen:entity:item").Text
	paced(seconds*perSecond, perSecond, func(i int) {
		other.read(b, i)
		hot.read(b, 2*i%hotIDs)
		hot.read(b, (2*i+1)%hotIDs)
	})
	if s.Do("GET", "shop:gen:entity:item").Text != generation {
		drops++
	}
	b.ReportMetric(float64(drops), "entity-dropped")
	b.ReportMetric(float64(hot.loads.Load()-hotIDs), "hot-loads")
	b.ReportMetric(float64(s.Stat("evicted_keys:")), "evicted")
}
