package memcached

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A target is what a URL names.
type target struct {
	network     string
	addrs       []string // in one spelling, sorted, with no repeats
	credentials string   // "user password", as the server wants them
}

// parseURL quotes nothing in its errors: in a mistyped URL, any part may be the password.
// It does not use url.Parse, which takes a single host and quotes its input.
func parseURL(raw string) (target, error) {
	t := target{network: "tcp"}
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	if !found || !strings.EqualFold(scheme, "memcached") && !strings.EqualFold(scheme, "memcache") {
		return t, errors.New("it must start with memcached://, as in memcached://host:11211")
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && rest[0] != '/' {
		var err error
		t.credentials, err = parseCredentials(rest[:at])
		if err != nil {
			return t, err
		}
		rest = rest[at+1:]
	}
	if strings.ContainsAny(rest, "?#") {
		return t, errors.New("it takes no parameters; separate servers with commas, and put settings in Options")
	}
	if len(rest) > 1 && rest[0] == '/' {
		t.network, t.addrs = "unix", []string{rest}
		return t, nil
	}
	rest = strings.TrimSuffix(rest, "/")
	if strings.Contains(rest, "/") {
		return t, errors.New("nothing may follow the servers; write memcached://host1:11211,host2:11211")
	}
	for i, server := range strings.Split(rest, ",") {
		addr, err := parseServer(strings.TrimSpace(server))
		if err != nil {
			return t, fmt.Errorf("server %d: %w", i+1, err)
		}
		t.addrs = append(t.addrs, addr)
	}
	slices.Sort(t.addrs)
	t.addrs = slices.Compact(t.addrs)
	return t, nil
}

func parseCredentials(userinfo string) (string, error) {
	user, password, _ := strings.Cut(userinfo, ":")
	if user == "" || password == "" {
		return "", errors.New("before the @ it needs both a user and a password, as user:password")
	}
	credentials, err := url.PathUnescape(user + " " + password)
	if err != nil {
		return "", errors.New("a % in the user or password must be written %25")
	}
	return credentials, nil
}

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

func parseServer(server string) (string, error) {
	if !strings.Contains(server, ":") || strings.HasSuffix(server, "]") {
		server += ":11211"
	}
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		return "", errors.New("write it as host:port, with an IPv6 address in brackets")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	switch ip, err := netip.ParseAddr(host); {
	case err == nil:
		host = ip.String()
	case host == "":
		return "", errors.New("the host is missing")
	case hostName.MatchString(host):
		host = strings.ToLower(host)
	default:
		return "", errors.New("the host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
