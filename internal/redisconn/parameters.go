package redisconn

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A parameter is one name and value of a URL's query. The value is still percent-encoded.
type parameter struct {
	name, value string
	assigned    bool // it has an equals sign
}

var parameterNames = []string{
	"addr", "db", "username", "password", "master_set", "sentinel_username", "sentinel_password", "client_name",
	"dial_timeout", "protocol", "client_cache", "tracking",
	"tls", "skip_verify", "tls_server_name", "tls_ca_file", "tls_cert_file", "tls_key_file",
}

// aliases are the names that other clients have for the parameters, as fold gives them.
var aliases = map[string]string{
	"database": "db", "defaultdatabase": "db", "user": "username", "name": "client_name",
	"servicename": "master_set", "mastername": "master_set", "sentinelmasterid": "master_set",
	"ssl": "tls", "sslhost": "tls_server_name",
	"sslcacerts": "tls_ca_file", "sslcertfile": "tls_cert_file", "sslkeyfile": "tls_key_file",
}

// fold removes the differences between client_name, client-name and clientName.
func fold(name string) string {
	return strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(strings.TrimSpace(name)))
}

// canonical returns the parameter that name stands for, or "".
func canonical(name string) string {
	name = fold(name)
	if i := slices.IndexFunc(parameterNames, func(known string) bool { return fold(known) == name }); i >= 0 {
		return parameterNames[i]
	}
	return aliases[name]
}

func isCredential(name string) bool {
	name = canonical(name)
	return strings.HasSuffix(name, "username") || strings.HasSuffix(name, "password")
}

// isSetting reports whether name is one with which a list of settings usually begins.
func isSetting(name string) bool { return canonical(name) != "" || fold(name) == "abortconnect" }

// cutQuery keeps a plus sign, which passwords often hold, where url.ParseQuery reads a space.
func cutQuery(query string) (parameters []parameter) {
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, assigned := strings.Cut(pair, "="); pair != "" {
			parameters = append(parameters, parameter{name, value, assigned})
		}
	}
	return parameters
}

// cutSettings reads password=secret,ssl=True. That form has no escapes.
func cutSettings(list string) (parameters []parameter, _ error) {
	for setting := range strings.SplitSeq(strings.TrimRight(list, ", "), ",") {
		name, value, assigned := strings.Cut(setting, "=")
		if !assigned {
			return nil, errors.New("a setting after a comma has no =; put the hosts first, and give a password " +
				"that holds a comma as in rediss://:password@host:6380")
		}
		parameters = append(parameters, parameter{name, url.PathEscape(strings.TrimSpace(value)), true})
	}
	return parameters, nil
}

// readParameters returns the parameters under their canonical names. Like redis-cli it ignores those
// of other clients, such as pool_size, unless that is unsafe.
func readParameters(parameters []parameter) (url.Values, error) {
	q := url.Values{}
	afterPassword := false
	for i, p := range parameters {
		name := canonical(p.name)
		switch {
		case fold(p.name) == "sslcertreqs": // redis-py's, which Heroku's users set
			if strings.HasSuffix(fold(p.value), "none") {
				q.Add("skip_verify", "true")
			}
		case name != "":
			value, err := unescape(p.value, name)
			if err != nil {
				return nil, err
			}
			q.Add(name, value)
		case afterPassword && !p.assigned:
			return nil, fmt.Errorf("parameter number %d is unknown; if it is the rest of a password, write & as %%26", i+1)
		case unsafeToIgnore.MatchString(fold(p.name)):
			return nil, fmt.Errorf("parameter number %d, whose name starts with %s, is unknown and not safe to ignore; "+
				"the parameters are %s", i+1, unsafeToIgnore.FindString(fold(p.name)), strings.Join(parameterNames, ", "))
		}
		afterPassword = strings.HasSuffix(name, "password")
	}
	return q, nil
}

// unsafeToIgnore matches the names that would change whom the connection reaches, trusts or logs in as.
var unsafeToIgnore = regexp.MustCompile(`^(tls|master|pas|user|sentinel(user|pas|master))`)

func (c *Config) applyParameters(q url.Values) (err error) {
	o := &c.option
	o.ClientName = cmp.Or(q.Get("client_name"), o.ClientName)
	o.Sentinel.MasterSet = cmp.Or(q.Get("master_set"), o.Sentinel.MasterSet)
	o.Sentinel.Username = cmp.Or(q.Get("sentinel_username"), o.Sentinel.Username)
	o.Sentinel.Password = cmp.Or(q.Get("sentinel_password"), o.Sentinel.Password)
	if strings.ContainsFunc(o.ClientName, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("client_name must be printable ASCII without spaces")
	}
	if q.Has("dial_timeout") {
		o.Dialer.Timeout, err = duration(q, "dial_timeout")
		if err != nil {
			return err
		}
	}
	if q.Has("protocol") {
		o.AlwaysRESP2, err = either(q, "protocol", "2", "3")
		if err != nil {
			return err
		}
	}
	if q.Has("tracking") {
		c.byKey, err = either(q, "tracking", "keys", "prefix")
		if err != nil {
			return err
		}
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

// duration reads a parameter such as 500ms. A bare number is seconds, as for go-redis.
func duration(q url.Values, name string) (time.Duration, error) {
	text := strings.ToLower(strings.TrimSpace(q.Get(name)))
	d, err := time.ParseDuration(text)
	if err != nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%s must be a positive duration, such as 5s", name)
	}
	return d, nil
}

// either reads a parameter that has two values, and reports whether it has the first.
func either(q url.Values, name, first, second string) (bool, error) {
	value := strings.ToLower(strings.TrimSpace(q.Get(name)))
	if value != first && value != second {
		return false, fmt.Errorf("%s must be %s or %s", name, first, second)
	}
	return value == first, nil
}

// boolean reads a parameter that is present. One with no value is true.
func boolean(q url.Values, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(strings.ToLower(strings.TrimSpace(q.Get(name))), "true"))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false", name)
	}
	return on, nil
}
