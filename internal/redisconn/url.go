package redisconn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	schemes    = "redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://"
	parameters = "addr, db, master_set, sentinel_username, sentinel_password, client_name, dial_timeout, " +
		"protocol, client_cache, skip_verify, tls_ca_file, tls_cert_file and tls_key_file"
)

// An address is a URL cut into parts, which are still percent-encoded.
//
// url.Parse is not used: it refuses a list of hosts, and its errors quote the URL. Errors here
// quote no value, since a password that lacks its escapes spills into the parts that follow it.
type address struct {
	user, hosts, path, query string
	unix, tls, sentinel      bool
}

func cutURL(raw string) (address, error) {
	var a address
	scheme, rest, ok := strings.Cut(raw, "://")
	if !ok {
		return a, errors.New("it has no scheme; start it with " + schemes)
	}
	switch strings.ToLower(scheme) {
	case "redis", "valkey":
	case "rediss", "valkeys":
		a.tls = true
	case "redis+sentinel":
		a.sentinel = true
	case "rediss+sentinel":
		a.tls, a.sentinel = true, true
	case "unix", "redis+unix":
		a.unix = true
	default:
		return a, errors.New("unknown scheme; start it with " + schemes)
	}
	if strings.ContainsFunc(rest, unicode.IsControl) {
		return a, errors.New("it holds a control character or a line break")
	}
	rest, a.query, _ = strings.Cut(rest, "?")
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		rest, a.path = rest[:i], rest[i:]
	}
	a.hosts = rest
	if i := strings.LastIndexByte(rest, '@'); i >= 0 {
		a.user, a.hosts = rest[:i], rest[i+1:]
	}
	// A raw / or ? in a password ends the host early, and leaves the real one after an @.
	stray := slices.ContainsFunc(strings.Split(a.query, "&"), func(pair string) bool {
		return strings.Contains(pair, "@") && !strings.HasPrefix(strings.ToLower(pair), "sentinel_")
	})
	if stray || !a.unix && strings.Contains(a.path, "@") {
		return a, errors.New("it has an @ after the host; in a password or parameter, write / as %2F, ? as %3F and @ as %40")
	}
	return a, nil
}

func (c *Config) applyURL(raw string) error {
	o := &c.option
	if raw = strings.TrimSpace(raw); raw == "" {
		if len(o.InitAddress) == 0 {
			return errors.New("it is empty; give one such as redis://localhost:6379")
		}
		return nil
	}
	a, err := cutURL(raw)
	if err != nil {
		return err
	}
	q, err := parseQuery(a.query)
	if err != nil {
		return err
	}
	if err := c.applyUser(a.user); err != nil {
		return err
	}
	if err := c.applyPath(a); err != nil {
		return err
	}
	if err := c.applyQuery(q); err != nil {
		return err
	}
	if err := c.applyHosts(a, q["addr"]); err != nil {
		return err
	}
	if (a.sentinel || q.Has("sentinel_password") || q.Has("sentinel_username")) && !c.Sentinel() {
		return errors.New("the name of the sentinels' primary is missing, as in redis+sentinel://host:26379/mymaster")
	}
	return c.applyTLS(a.tls, q)
}

func unescape(s, part string) (string, error) {
	s, err := url.PathUnescape(s)
	if err != nil {
		return "", fmt.Errorf("%s has a bad %% escape; write a literal %% as %%25", part)
	}
	return s, nil
}

// parseQuery keeps a plus sign, which passwords often hold, where url.ParseQuery reads a space.
func parseQuery(query string) (url.Values, error) {
	known := strings.Split(strings.Replace(parameters, " and ", ", ", 1), ", ")
	q := url.Values{}
	for i, pair := range strings.Split(query, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("parameter number %d is unknown; the parameters are %s", i+1, parameters)
		}
		value, err := unescape(value, name)
		if err != nil {
			return nil, err
		}
		q.Add(name, value)
	}
	return q, nil
}

func (c *Config) applyUser(userinfo string) (err error) {
	if userinfo == "" {
		return nil
	}
	name, password, _ := strings.Cut(userinfo, ":")
	if c.option.Username, err = unescape(name, "the user name"); err != nil {
		return err
	}
	c.option.Password, err = unescape(password, "the password")
	return err
}

func (c *Config) applyPath(a address) (err error) {
	if a.unix {
		return nil
	}
	db := strings.Trim(a.path, "/")
	if a.sentinel && db != "" {
		var name string
		name, db, _ = strings.Cut(db, "/")
		if c.option.Sentinel.MasterSet, err = unescape(name, "the primary's name"); err != nil {
			return err
		}
	}
	if db == "" {
		return nil
	}
	return c.applyDatabase(db)
}

func (c *Config) applyDatabase(s string) error {
	db, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
	if err != nil {
		return errors.New("the database must be a number from 0 up, as in redis://host:6379/2")
	}
	c.option.SelectDB = int(db)
	return nil
}

func (c *Config) applyQuery(q url.Values) error {
	o := &c.option
	o.ClientName = cmp.Or(q.Get("client_name"), o.ClientName)
	o.Sentinel.MasterSet = cmp.Or(q.Get("master_set"), o.Sentinel.MasterSet)
	o.Sentinel.Username = cmp.Or(q.Get("sentinel_username"), o.Sentinel.Username)
	o.Sentinel.Password = cmp.Or(q.Get("sentinel_password"), o.Sentinel.Password)
	if strings.ContainsFunc(o.ClientName, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("client_name must be printable ASCII without spaces")
	}
	if q.Has("dial_timeout") {
		d, err := time.ParseDuration(strings.TrimSpace(q.Get("dial_timeout")))
		if err != nil || d <= 0 {
			return errors.New("dial_timeout must be a positive duration, such as 5s")
		}
		o.Dialer.Timeout = d
	}
	if q.Has("protocol") {
		p := strings.TrimSpace(q.Get("protocol"))
		if p != "2" && p != "3" {
			return errors.New("protocol must be 2 or 3")
		}
		o.AlwaysRESP2 = p == "2"
	}
	if q.Has("client_cache") {
		on, err := boolean(q, "client_cache")
		if err != nil {
			return err
		}
		o.DisableCache = !on
	}
	if q.Has("db") {
		return c.applyDatabase(q.Get("db"))
	}
	return nil
}

// boolean reads a parameter that is present. One with no value is true.
func boolean(q url.Values, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(strings.ToLower(strings.TrimSpace(q.Get(name))), "true"))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false", name)
	}
	return on, nil
}

func (c *Config) applyHosts(a address, more []string) error {
	if a.unix {
		path, err := unescape(a.path, "the socket's path")
		if err != nil {
			return err
		}
		if a.hosts != "" || len(path) < 2 || len(more) > 0 || c.Sentinel() {
			return errors.New("a Unix socket takes one absolute path and no host, as in unix:///run/redis.sock")
		}
		c.unix, c.option.InitAddress = true, []string{path}
		return nil
	}
	port := "6379"
	if c.Sentinel() {
		port = "26379"
	}
	c.option.InitAddress = nil
	for i, host := range append(strings.Split(a.hosts, ","), more...) {
		addr, err := hostPort(strings.TrimSpace(host), port)
		if err != nil {
			return fmt.Errorf("host number %d %w", i+1, err)
		}
		c.option.InitAddress = append(c.option.InitAddress, addr)
	}
	return nil
}

func hostPort(s, defaultPort string) (string, error) {
	if s == "" {
		return "", errors.New("is missing, as in redis://localhost:6379")
	}
	if !strings.Contains(s, ":") || strings.HasSuffix(s, "]") {
		s += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(strings.Replace(s, "%25", "%", 1))
	if err != nil || strings.ContainsAny(host, " #") {
		return "", errors.New("is not host:port; an IPv6 address goes in brackets, and a password before an @")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("has a port that is not a number from 1 to 65535")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), port), nil
}

func (c *Config) applyTLS(secure bool, q url.Values) (err error) {
	o := &c.option
	if !secure {
		if o.TLSConfig != nil || q.Has("skip_verify") || q.Has("tls_ca_file") || q.Has("tls_cert_file") || q.Has("tls_key_file") {
			return errors.New("there are TLS settings, but the scheme has no TLS; use rediss://")
		}
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.TLSConfig != nil {
		config = o.TLSConfig.Clone()
	}
	if q.Has("skip_verify") {
		if config.InsecureSkipVerify, err = boolean(q, "skip_verify"); err != nil {
			return err
		}
	}
	if q.Has("tls_ca_file") {
		pem, err := os.ReadFile(q.Get("tls_ca_file"))
		if err != nil {
			return fmt.Errorf("tls_ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("tls_ca_file holds no PEM certificate")
		}
	}
	if q.Has("tls_cert_file") || q.Has("tls_key_file") {
		cert, err := tls.LoadX509KeyPair(q.Get("tls_cert_file"), q.Get("tls_key_file"))
		if err != nil {
			return fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	o.TLSConfig = config
	if o.Sentinel.TLSConfig == nil {
		o.Sentinel.TLSConfig = config
	}
	return nil
}
