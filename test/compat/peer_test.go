package compat

import (
	"bufio"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
)

// This file and service_test.go are also compiled against each release, so they use only the API of 0914580.

// An invalidation names what it drops, among the entries of service_test.go and additions_test.go.
type invalidation struct {
	do    func(*service) error
	drops string // "*" is every entry
}

var invalidations = map[string]invalidation{
	"record": {func(s *service) error { return cache.Invalidate(s.ctx, s.cache, "product", scope, 915) }, "category http on-local product"},
	"struct": {func(s *service) error { return cache.Invalidate(s.ctx, s.cache, "json", nil, sku{"a:b", 7}) }, "json"},
	"entity": {func(s *service) error { return s.products.InvalidateAll(s.ctx) }, "category http on-local product"},
	"scope":  {func(s *service) error { return s.cache.InvalidateScope(s.ctx, tenant, "42") }, "category grpc hidden http on-local product query"},
	"secret": {func(s *service) error { return s.cache.InvalidateScope(s.ctx, user, "hunter2") }, "compressed"},
	"tag":    {func(s *service) error { return s.cache.InvalidateTags(s.ctx, "summer sale") }, "category known-tags"},
	"url":    {func(s *service) error { return s.pages.Invalidate(s.ctx, pageURL) }, "http"},
	"call":   {func(s *service) error { return s.methods.Invalidate(s.ctx, checkMethod, checkRequest()) }, "grpc"},
	"all":    {func(s *service) error { return s.cache.InvalidateAll(s.ctx) }, "*"},
}

// among returns those of names that i drops.
func (i invalidation) among(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return i.drops != "*" && !slices.Contains(strings.Fields(i.drops), name)
	})
}

// A result says what each read gave, and which of them ran a loader.
type result struct {
	Reads  map[string]string
	Loaded []string // sorted
}

func (s *service) names() []string { return slices.Sorted(maps.Keys(s.reads)) }

func (s *service) read(t *testing.T, names []string) result {
	t.Helper()
	s.loaded = nil
	reads := make(map[string]string)
	for _, name := range names {
		var err error
		if reads[name], err = s.reads[name](); err != nil {
			t.Fatalf("reading %s: %v", name, err)
		}
	}
	return result{reads, slices.Sorted(slices.Values(s.loaded))}
}

const readEverything = "read"

// obey takes readEverything, or a key of invalidations.
func (s *service) obey(t *testing.T, command string) result {
	t.Helper()
	if command == readEverything {
		return s.read(t, s.names())
	}
	if err := invalidations[command].do(s); err != nil {
		t.Fatalf("invalidating %s: %v", command, err)
	}
	return result{}
}

// onRedis waits long for Redis, and trusts a local entry until Redis announces a change.
func onRedis(url string) cache.Config {
	return cache.Config{Backend: must(redis.Open(url, nil)), BackendTimeout: time.Minute, MaxStaleness: time.Hour}
}

const peerVariable = "LAMINA_TEST_PEER"

// TestPeer is the main function of the release's process.
func TestPeer(t *testing.T) {
	url := os.Getenv(peerVariable)
	if url == "" {
		t.Skip("TestBesideTheRelease runs this in another process")
	}
	s := newService(t, onRedis(url))
	serve(t, func(command string) result { return s.obey(t, command) })
}

// An instance is a running service of either build. It does what [service.obey] does.
type instance func(command string) result

// serve answers each line of the input with a result in JSON.
func serve(t *testing.T, obey instance) {
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		if err := json.NewEncoder(os.Stdout).Encode(obey(in.Text())); err != nil {
			t.Fatal(err)
		}
	}
}
