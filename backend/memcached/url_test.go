package memcached

import (
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestURLSpellings(t *testing.T) {
	two := target{network: "tcp", addrs: []string{"a:11211", "b:11212"}}
	for url, want := range map[string]target{
		"memcached://a:11211,b:11212":       two,
		"Memcached://B:11212 , a,A:11211/":  two,
		"memcache://a,b:011212":             two,
		"memcached://[0:0::1],[::1]:1":      {network: "tcp", addrs: []string{"[::1]:1", "[::1]:11211"}},
		"memcached:///run/Memcached@1.sock": {network: "unix", addrs: []string{"/run/Memcached@1.sock"}},
		"memcached://app:p@s/s?%25+@a":      {network: "tcp", addrs: []string{"a:11211"}, credentials: "app p@s/s?%+"},
	} {
		if got, err := parseURL(" " + url + "\r\n"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", url, got, err, want)
		}
	}
}

func TestBadURL(t *testing.T) {
	for url, want := range map[string]string{
		"":                                  "must start with memcached://",
		"app:sesame@a:11211":                "must start with memcached://",
		"redis://app:sesame@a":              "must start with memcached://",
		"memcached://":                      "host is missing",
		"memcached://app:sesame@a,,b":       "server 2: the host is missing",
		"memcached://app:sesame":            "port must be a number",
		"memcached://a:65536":               "port must be a number",
		"memcached://::1":                   "brackets",
		"memcached://app sesame":            "neither a name nor",
		"memcached://sesame@a":              "user:password",
		"memcached://app:sesame%@a":         "%25",
		"memcached://a?password=sesame":     "no parameters",
		"memcached://a,memcached://sesame/": "nothing may follow",
	} {
		_, err := Open(url, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: got %v, want %q and no password", url, err, want)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for field, opts := range map[string]*Options{"MaxConns": {MaxConns: -1}, "Timeout": {Timeout: -1}} {
		if _, err := Open("memcached://a", opts); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want an error that names %s", err, field)
		}
	}
}

// placement returns the first letter of the server of each of n keys.
func placement(t *testing.T, url string, n int) string {
	t.Helper()
	b := open(t, url, nil)
	letters := make([]byte, n)
	for i := range letters {
		letters[i] = b.serverOf("catalog:gen:record:product:" + strconv.Itoa(i)).addr[0]
	}
	return string(letters)
}

func TestPlacement(t *testing.T) {
	three, four := placement(t, "memcached://c,a,b", 9000), placement(t, "memcached://a,b,c,d", 9000)
	if golden := "accbcbacaaacbcbabacbcaaabcaccabb"; three[:len(golden)] != golden {
		t.Errorf("keys are placed on %s, but other releases look for them on %s", three[:32], golden)
	}
	for _, server := range []string{"a", "b", "c"} {
		if n := strings.Count(three, server); n < 2800 || n > 3200 {
			t.Errorf("server %s has %d of 9000 keys", server, n)
		}
	}
	for i := range three {
		if four[i] != three[i] && four[i] != 'd' {
			t.Fatalf("adding d moved key %d from %c to %c", i, three[i], four[i])
		}
	}
}

func TestExpiration(t *testing.T) {
	const day, now = 24 * time.Hour, 1_800_000_000
	for ttl, want := range map[time.Duration]int32{
		time.Nanosecond:         3,
		time.Second:             3,
		1001 * time.Millisecond: 4,
		30*day - 2*time.Second:  2_592_000,
		30*day - time.Second:    now + 2_592_001,
		1<<63 - 1:               1<<31 - 1,
	} {
		if got := expiration(ttl, time.Unix(now, 0)); got != want {
			t.Errorf("TTL %v: got %d, want %d", ttl, got, want)
		}
	}
	if got := expiration(40*day, time.Unix(1<<31, 0)); got != 2_592_000 {
		t.Errorf("after 2038: got %d, want 30 days", got)
	}
}
