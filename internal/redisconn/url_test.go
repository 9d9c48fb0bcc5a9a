package redisconn

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redis/rueidis"
)

// summary lists the settings that are not zero.
func summary(c *Config) string {
	o := &c.option
	parts := []string{strings.Join(c.Seeds(), ",")}
	for _, p := range []struct{ name, value string }{
		{"user", o.Username}, {"password", o.Password}, {"db", fmt.Sprint(o.SelectDB)}, {"name", o.ClientName},
		{"primary", o.Sentinel.MasterSet}, {"suser", o.Sentinel.Username}, {"spassword", o.Sentinel.Password},
		{"unix", fmt.Sprint(c.unix)}, {"tls", fmt.Sprint(o.TLSConfig != nil)},
		{"insecure", fmt.Sprint(o.TLSConfig != nil && o.TLSConfig.InsecureSkipVerify)},
		{"resp2", fmt.Sprint(o.AlwaysRESP2)}, {"untracked", fmt.Sprint(o.DisableCache)},
	} {
		if p.value != "" && p.value != "0" && p.value != "false" {
			parts = append(parts, p.name+"="+p.value)
		}
	}
	if o.Dialer.Timeout != defaultDialTimeout {
		parts = append(parts, o.Dialer.Timeout.String())
	}
	return strings.Join(parts, " ")
}

func TestURLForms(t *testing.T) {
	for url, want := range map[string]string{
		"redis://host":                          "host:6379",
		" \tREDIS://host:7000/\r\n":             "host:7000",
		"valkey://:7000/2":                      "localhost:7000 db=2",
		"redis://[::1]":                         "[::1]:6379",
		"redis://[fe80::1%25eth0]:7000":         "[fe80::1%eth0]:7000",
		"redis://:pw@host":                      "host:6379 password=pw",
		"redis://me:a@b:c#d,e+f%2F%3F%25@host":  "host:6379 user=me password=a@b:c#d,e+f/?%",
		"redis://a:1, b:2,c":                    "a:1,b:2,c:6379",
		"redis://a:1?addr=b:2&ADDR=c":           "a:1,b:2,c:6379",
		"redis://a,a":                           "a:6379",
		"Rediss://host?skip_verify":             "host:6379 tls=true insecure=true",
		"valkeys://host?skip_verify=FALSE&db=4": "host:6379 db=4 tls=true",
		"unix:///run/my%20redis.sock?db=1":      "/run/my redis.sock db=1 unix=true",
		"unix://me:pw@/run/user@1/redis.sock":   "/run/user@1/redis.sock user=me password=pw unix=true",

		"redis://host?protocol=2&client_cache=0&client_name=api&dial_timeout=1m": "host:6379 name=api resp2=true untracked=true 1m0s",

		"redis+sentinel://:pw@a,b:5/main/3?sentinel_username=s&sentinel_password=x+y%26": "a:26379,b:5 password=pw db=3 primary=main suser=s spassword=x+y&",
		"rediss+sentinel://a/main":                      "a:26379 primary=main tls=true",
		"redis://a/1?master_set=main&addr=b":            "a:26379,b:26379 db=1 primary=main",
		"redis+sentinel://a/main?sentinel_password=x@y": "a:26379 primary=main spassword=x@y",

		// As redis-cli takes them.
		"redis://":                         "localhost:6379",
		"redis://:pw@":                     "localhost:6379 password=pw",
		"redis://pw@host":                  "host:6379 password=pw",
		"redis://:12/pw@host":              "host:6379 password=12/pw",
		"redis://me:12/p?w@host/3":         "host:6379 user=me password=12/p?w db=3",
		"redis://:12?db=pw@host":           "host:6379 password=12?db=pw",
		"redis://me:p?w@host?db=1":         "host:6379 user=me password=p?w db=1",
		"redis://:a,b=c@host":              "host:6379 password=a,b=c",
		"redis://host:7000?pool_size=10&a": "host:7000",
		"redis://host:7000/1#main":         "host:7000 db=1",

		// As providers print them, and other clients take them.
		"host:7000":                  "host:7000",
		"localhost":                  "localhost:6379",
		"me:pw@[::1]:7000/2":         "[::1]:7000 user=me password=pw db=2",
		"/run/redis.sock":            "/run/redis.sock unix=true",
		"\ufeff\"redis://host\"\r\n": "host:6379",
		"host:6380,password=S3cret=,ssl=True,abortConnect=False":                 "host:6380 password=S3cret= tls=true",
		"rediss://host:6380,password=a/b@c?d%e+f=,ssl=True":                      "host:6380 password=a/b@c?d%e+f= tls=true",
		"a:1,b:2, abortConnect=false, User=me, Password=x@y, defaultDatabase=2,": "a:1,b:2 user=me password=x@y db=2",
		"redis://host?password=p@w&ssl=true&ssl_cert_reqs=CERT_NONE":             "host:6379 password=p@w tls=true insecure=true",
		"redis://me@host?password=pw&clientName=api&dial_timeout=3":              "host:6379 user=me password=pw name=api 3s",
		"rediss://host?ssl_cert_reqs=required":                                   "host:6379 tls=true",
	} {
		c, err := Parse(url, nil)
		if err != nil {
			t.Errorf("%q: %v", url, err)
		} else if got := summary(c); got != want {
			t.Errorf("%q:\n got %s\nwant %s", url, got, want)
		}
	}
}

func TestBadURLsNameTheFaultAndHideThePassword(t *testing.T) {
	for url, want := range map[string]string{
		" ":                              "empty",
		"secret":                         "no scheme",
		"me:secret@host":                 "no scheme",
		"me:secret@redis://host":         "no scheme",
		"http://me:secret@host":          "unknown scheme",
		"redis://,a":                     "host number 1 is missing",
		"redis://:secret@a,":             "host number 2 is missing",
		"redis://:secret":                "port",
		"redis://:secret@host:70000":     "port",
		"redis://:secret@::1":            "brackets",
		"redis://:secret@host/-1":        "database",
		"redis://:secret@host/1/2":       "database",
		"redis://:secret@host?db=x":      "database",
		"redis://:a/b@secret@host":       "%40",
		"redis://:a@b/secret@host":       "%2F",
		"redis://:a@b?secret@host":       "%3F",
		"redis://me:12?db=secret@host":   "%3F",
		"redis://:secret%@host":          "%25",
		"redis://:secret\n@host":         "line break",
		"redis://host?pasword=secret":    "starts with pas",
		"redis://host?protocol=4":        "protocol",
		"redis://host?client_cache=no":   "true or false",
		"redis://host?client_name=a b":   "client_name",
		"redis://host?dial_timeout=soon": "duration",
		"redis://host?skip_verify":       "rediss://",
		"rediss://host?tls_ca_file=.":    "tls_ca_file",
		"rediss://host?tls_key_file=x":   "tls_cert_file",
		"unix://:secret@redis.sock":      "absolute path",
		"redis+sentinel://:secret@host":  "name",

		"redis://host?tracking=all":                          "keys or prefix",
		"redis://host&password=secret":                       "parameters after a ?",
		"redis://host;password=secret":                       "parameters after a ?",
		"host:6380,password=a,secret,ssl=True":               "comma",
		"rediss://host:6380,password=secret,ssl=False":       "remove one",
		"redis://:secret@host?password=secret":               "keep one",
		"rediss://host?tls_root=secret":                      "starts with tls",
		"redis-cli --tls -u redis://:secret@host":            "command line",
		"rediss://host?tls_ca_file=url.go":                   "no PEM",
		"redis://host?sentinel_password=secret":              "name",
		"redis+sentinel://a/main?sentinel_password=a&secret": "parameter number 2 is unknown",
	} {
		if _, err := Parse(url, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want an error that says %q", url, err, want)
		}
	}
}

func TestURLOverridesTheBase(t *testing.T) {
	base := &rueidis.ClientOption{InitAddress: []string{"base:1"}, Password: "base", SelectDB: 1, ClientName: "base"}
	for url, want := range map[string]string{
		"":                   "base:1 password=base db=1 name=base",
		"redis://host":       "host:6379 password=base db=1 name=base",
		"redis://:pw@host/0": "host:6379 password=pw name=base",
	} {
		if c, err := Parse(url, base); err != nil || summary(c) != want {
			t.Errorf("%q: got %+v, %v; want %s", url, c, err, want)
		}
	}
	if _, err := Parse("redis://host", &rueidis.ClientOption{TLSConfig: new(tls.Config)}); err == nil {
		t.Error("TLS settings were dropped silently for a redis:// URL")
	}
}

func TestCertificateName(t *testing.T) {
	c, err := Parse("rediss://seed.test,192.0.2.1", nil)
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[string]string{
		"seed.test:6379": "seed.test",
		"192.0.2.1:6379": "192.0.2.1",
		"node.test:1":    "node.test seed.test",
		"192.0.2.2:6379": "seed.test 192.0.2.2",
	} {
		if got := strings.Join(c.certificateNames(c.option.TLSConfig, addr), " "); got != want {
			t.Errorf("%s may prove the names %s, want %s", addr, got, want)
		}
	}
}

// However a password is written into a URL, it is read whole or refused, and is in no host or error.
func TestPasswordNeverBecomesAHost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const marks = "/?@:,=&#%+ 1"
	for range 5000 {
		mark := func() string { return string(marks[random.IntN(len(marks))]) }
		password := "secret" + mark() + "secret" + mark() + mark() + "secret"
		for _, form := range []string{"redis://:%s@host:7000", "redis://me:%s@host/1?db=2", "rediss://host:6380,password=%s,ssl=True"} {
			url := fmt.Sprintf(form, password)
			c, err := Parse(url, nil)
			switch {
			case err != nil && strings.Contains(err.Error(), "secret"):
				t.Fatalf("%q: %v", url, err)
			case err == nil && strings.Contains(strings.Join(c.Seeds(), ""), "secret"):
				t.Fatalf("%q would dial %q", url, c.Seeds())
			}
		}
	}
}
