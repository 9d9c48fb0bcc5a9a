package redis_test

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

// BenchmarkDo runs a cache's batches from 64 goroutines, beside one GET on rueidis's defaults.
func BenchmarkDo(b *testing.B) {
	const (
		entry = "catalog:product:v1-9f3a2c1d:tenant=42:g1x9k3f0a:915"
		gen   = "catalog:gen:record:product:tenant=42:915"
		lease = "catalog:lease:product:tenant=42:915"
	)
	value := strings.Repeat("x", 256)
	s := testserver.Redis(b)
	c := open(b, s.URL(), nil)
	c.do(set(entry, value), set(gen, "1234567890123456789"), watch(gen))
	c.do(each(500, entry, func(key string) backend.Op { return set(key, value) })...)
	c.do(each(500, gen, func(key string) backend.Op { return set(key, "1234567890123456789") })...)
	peer, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Addr()}, ForceSingleClient: true})
	if err != nil {
		b.Fatal(err)
	}
	defer peer.Close()

	run := func(name string, worker func() func(context.Context) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				for call := worker(); pb.Next(); {
					if err := call(ctx); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
	batch := func(ops ...backend.Op) func() func(context.Context) error {
		return func() func(context.Context) error {
			own := append([]backend.Op(nil), ops...)
			return func(ctx context.Context) error {
				c.Do(ctx, own)
				return own[0].Err
			}
		}
	}
	run("rueidis-GET", func() func(context.Context) error {
		return func(ctx context.Context) error { return peer.Do(ctx, peer.B().Get().Key(entry).Build()).Error() }
	})
	run("hit", batch(get(entry), watch(gen)))
	run("capture", batch(add(gen, "1"), watch(gen), add(lease, "1")))
	run("store", batch(set(entry, value), watch(gen), del(lease)))
	run("500-hits", batch(append(each(500, entry, get), each(500, gen, watch)...)...))
}
