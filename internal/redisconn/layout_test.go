package redisconn_test

import (
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/lamina/lamina/internal/redisconn"
	"github.com/lamina/lamina/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPrimaries(t *testing.T) {
	single, cluster, sentinel := testserver.Redis(t), testserver.Cluster(t), testserver.Sentinel(t)
	for url, want := range map[string][]string{
		single.URL():             {single.Addr()},
		cluster.Nodes[1].URL():   cluster.Addrs(),
		sentinel.URL():           {sentinel.Primary().Addr()},
		sentinel.Replica().URL(): nil,

		"redis://" + testserver.FreeAddr(t) + "," + cluster.Nodes[0].Addr(): cluster.Addrs(),
		single.URL() + "," + sentinel.Primary().Addr():                      nil,
	} {
		config, err := redisconn.Parse(url, nil)
		if err != nil {
			t.Fatal(err)
		}
		conns, err := config.Primaries(t.Context())
		var got []string
		for _, c := range conns {
			if err := c.Do(t.Context(), c.B().Scan().Cursor(0).Build()).Error(); err != nil {
				t.Errorf("SCAN on %s: %v", c.Addr, err)
			}
			got = append(got, c.Addr)
			c.Close()
		}
		if slices.Sort(want); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %v, %v; want %v", url, got, err, want)
		}
	}
}
