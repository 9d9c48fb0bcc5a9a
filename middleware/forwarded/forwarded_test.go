package forwarded

import (
	"net/http"
	"testing"
)

func TestForwarded(t *testing.T) {
	for _, c := range []struct{ line, host, rest string }{
		{`for=192.0.2.1;By="[::1]:80"`, "", ""},
		{`For=a; Host="Shop.test", for=b;host=inner`, "Shop.test", `for; Host="Shop.test",for;host=inner`},
		{`for=a, host=inner`, "", `for, host=inner`},
		{`, host=a`, "a", `, host=a`},
		{`for="a host=b"`, "", `for="a host=b"`},
	} {
		if host, rest := Host(http.Header{"Forwarded": {c.line}}), string(AppendWithoutAddresses(nil, c.line)); host != c.host || rest != c.rest {
			t.Errorf("%s: got %q and %q, want %q and %q", c.line, host, rest, c.host, c.rest)
		}
	}
	if got := Host(http.Header{"Forwarded": {"host=a"}, "X-Forwarded-Host": {"", " b, c"}}); got != "b" {
		t.Errorf("X-Forwarded-Host gave %q", got)
	}
}
