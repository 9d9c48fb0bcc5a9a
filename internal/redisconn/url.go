package redisconn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const schemes = "redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://"

// An address is a URL cut into parts. The user, the hosts and the path are still percent-encoded.
//
// url.Parse is not used: it refuses a list of hosts, and its errors quote the URL. Errors here
// quote no value, since a password that lacks its escapes spills into the parts that follow it.
type address struct {
	user, hosts, path   string
	parameters          []parameter
	unix, tls, sentinel bool
}

var (
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	hostName     = regexp.MustCompile(`^[\pL\pN_.-]*$`)

	// Without a scheme, only a port shows that a word is a host, and not a password.
	hostWithPort = regexp.MustCompile(`^(localhost$|(.*@)?(\[[^]]*\]|[^:@/?,]+):\d+($|[/?,]))`)

	// Azure prints host:6380,password=secret,ssl=True, as StackExchange.Redis reads it.
	settingsList = regexp.MustCompile(`^([^@/?=]+?)\s*,\s*((\w+)\s*=.*)$`)

	errStrayAt = errors.New("it has an @ after the host; in a password or parameter, " +
		"write / as %2F, ? as %3F and @ as %40")
)

func cutURL(raw string) (a address, err error) {
	if strings.ContainsFunc(raw, unicode.IsControl) {
		return a, errors.New("it holds a control character or a line break")
	}
	rest, err := a.cutScheme(raw)
	if err != nil {
		return a, err
	}
	m := settingsList.FindStringSubmatch(rest)
	if m != nil && !a.unix && (isSetting(m[3]) || !strings.Contains(rest, "@")) {
		a.hosts = m[1]
		a.parameters, err = cutSettings(m[2])
		return a, err
	}
	a.cutParts(rest)
	if !a.strayAt() {
		return a, nil
	}
	// The @ is either in a parameter, or ends a password that holds a raw / or ?, as redis-cli allows.
	soundPath := strings.Trim(a.path, "/0123456789") == "" || a.sentinel && !strings.Contains(a.path, "@")
	ambiguous := a.user != "" || a.unix || soundPath && namesHosts(a.hosts)
	user, rest, _ := strings.Cut(rest, "@")
	a.cutParts(rest)
	if ambiguous || a.user != "" || a.strayAt() {
		return a, errStrayAt
	}
	a.user = user
	return a, nil
}

func (a *address) cutScheme(raw string) (rest string, _ error) {
	m := schemePrefix.FindStringSubmatch(raw)
	switch {
	case m != nil:
	case strings.HasPrefix(raw, "redis-cli ") || strings.HasPrefix(raw, "valkey-cli "):
		return "", errors.New("it is a command line; give only the URL, with rediss:// in place of --tls")
	case strings.HasPrefix(raw, "/"):
		a.unix = true
		return raw, nil
	case hostWithPort.MatchString(raw) && !strings.Contains(raw, "://"):
		return raw, nil
	default:
		return "", errors.New("it has no scheme; start it with " + schemes)
	}
	switch strings.ToLower(m[1]) {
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
		return "", errors.New("unknown scheme; start it with " + schemes)
	}
	return raw[len(m[0]):], nil
}

// cutParts cuts what follows the scheme, in the usual way.
func (a *address) cutParts(rest string) {
	rest, query, _ := strings.Cut(rest, "?")
	a.user = ""
	a.path = ""
	a.parameters = cutQuery(query)
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		rest, a.path = rest[:i], rest[i:]
	}
	a.hosts = rest
	if i := strings.LastIndexByte(rest, '@'); i >= 0 {
		a.user, a.hosts = rest[:i], rest[i+1:]
	}
}

// strayAt reports whether an @ follows the host, other than in credentials or a socket's path.
func (a *address) strayAt() bool {
	return !a.unix && strings.Contains(a.path, "@") || slices.ContainsFunc(a.parameters, func(p parameter) bool {
		return strings.Contains(p.name+p.value, "@") && !isCredential(p.name)
	})
}

func namesHosts(hosts string) bool {
	return !slices.ContainsFunc(strings.Split(hosts, ","), func(host string) bool {
		_, err := hostPort(host, "1")
		return err != nil || strings.HasPrefix(host, ":")
	})
}

// trim removes what a shell, an editor or a file of variables leaves around a URL.
func trim(raw string) string {
	raw = strings.TrimSpace(strings.TrimPrefix(raw, "\ufeff"))
	if last := len(raw) - 1; last > 0 && raw[0] == raw[last] && (raw[0] == '"' || raw[0] == '\'') {
		return strings.TrimSpace(raw[1:last])
	}
	return raw
}

func (c *Config) applyURL(raw string) error {
	raw = trim(raw)
	if raw == "" {
		if len(c.option.InitAddress) == 0 {
			return errors.New("it is empty; give one such as redis://localhost:6379")
		}
		return nil
	}
	a, err := cutURL(raw)
	if err != nil {
		return err
	}
	q, err := readParameters(a.parameters)
	if err != nil {
		return err
	}
	if err := c.applyUser(a.user, q); err != nil {
		return err
	}
	if err := c.applyPath(a); err != nil {
		return err
	}
	if err := c.applyParameters(q); err != nil {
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

func (c *Config) applyUser(userinfo string, q url.Values) (err error) {
	o := &c.option
	name, password, paired := strings.Cut(userinfo, ":")
	name, err = unescape(name, "the user name")
	if err != nil {
		return err
	}
	password, err = unescape(password, "the password")
	if err != nil {
		return err
	}
	if name != "" && !paired && !q.Has("password") {
		name, password = "", name
		c.loneWord.Store(!q.Has("username"))
	}
	if password != "" && q.Has("password") || name != "" && q.Has("username") {
		return errors.New("it gives a user or a password both before the @ and in a parameter; keep one")
	}
	if userinfo != "" {
		o.Username, o.Password = name, password
	}
	o.Username = cmp.Or(q.Get("username"), o.Username)
	o.Password = cmp.Or(q.Get("password"), o.Password)
	return nil
}

func (c *Config) applyPath(a address) (err error) {
	if a.unix {
		return nil
	}
	db := strings.Trim(a.path, "/")
	if a.sentinel && db != "" {
		var name string
		name, db, _ = strings.Cut(db, "/")
		c.option.Sentinel.MasterSet, err = unescape(name, "the primary's name")
		if err != nil {
			return err
		}
	}
	db, _, _ = strings.Cut(db, "#")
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

func (c *Config) applyHosts(a address, more []string) error {
	if a.unix {
		path, err := unescape(a.path, "the socket's path")
		if err != nil {
			return err
		}
		if a.hosts != "" || len(path) < 2 || len(more) > 0 || c.Sentinel() {
			return errors.New("a Unix socket takes one absolute path and no host, as in unix:///run/redis.sock")
		}
		c.unix = true
		c.option.InitAddress = []string{path}
		return nil
	}
	port := "6379"
	if c.Sentinel() {
		port = "26379"
	}
	hosts := append(strings.Split(a.hosts, ","), more...)
	if len(hosts) == 1 {
		hosts[0] = cmp.Or(hosts[0], "localhost") // as for redis-cli
	}
	c.option.InitAddress = nil
	for i, host := range hosts {
		addr, err := hostPort(strings.TrimSpace(host), port)
		if err != nil {
			return fmt.Errorf("host number %d %w", i+1, err)
		}
		c.option.InitAddress = append(c.option.InitAddress, addr)
	}
	return nil
}

// hostPort accepts only what can be a host, so that no stray part of a URL reaches a resolver.
func hostPort(s, defaultPort string) (string, error) {
	if s == "" {
		return "", errors.New("is missing, as in redis://localhost:6379")
	}
	if !strings.Contains(s, ":") || strings.HasSuffix(s, "]") {
		s += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(strings.Replace(s, "%25", "%", 1))
	if _, notIP := netip.ParseAddr(host); err != nil || notIP != nil && !hostName.MatchString(host) {
		return "", errors.New("is not host:port; an IPv6 address goes in brackets, " +
			"a password before an @, and parameters after a ?")
	}
	port, _, _ = strings.Cut(port, "#")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("has a port that is not a number from 1 to 65535; a password goes before an @")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), port), nil
}
