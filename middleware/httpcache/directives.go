package httpcache

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// maxSeconds stands for any greater number of seconds (RFC 9111, section 1.2.2).
const maxSeconds = 1 << 31

// A delta is the argument of a directive that may be absent.
type delta struct {
	time.Duration
	set bool
}

// limit sets d. Of a directive that is repeated, the least counts.
func (d *delta) limit(to time.Duration) {
	if !d.set || to < d.Duration {
		*d = delta{to, true}
	}
}

// or returns d, or fallback if it is absent.
func (d delta) or(fallback time.Duration) time.Duration {
	if d.set {
		return d.Duration
	}
	return fallback
}

// directives are those of a request's or a response's Cache-Control.
type directives struct {
	maxAge, sMaxAge, minFresh, maxStale, whileRevalidate, ifError delta

	noCache, noStore, private, public                             bool
	mustRevalidate, proxyRevalidate, mustUnderstand, onlyIfCached bool

	// The fields that no-cache lists, or "*" for one that lists none. Until narrow, it covers the whole response.
	noCacheFields string
}

// fields returns the field for a directive's name: one of the two, or neither if it is unknown.
func (d *directives) fields(name string) (*bool, *delta) {
	switch name {
	case "max-age":
		return nil, &d.maxAge
	case "s-maxage":
		return nil, &d.sMaxAge
	case "min-fresh":
		return nil, &d.minFresh
	case "max-stale":
		return nil, &d.maxStale
	case "stale-while-revalidate":
		return nil, &d.whileRevalidate
	case "stale-if-error":
		return nil, &d.ifError
	case "no-cache":
		return &d.noCache, nil
	case "private":
		return &d.private, nil // with a list of fields, it still covers the whole response
	case "no-store":
		return &d.noStore, nil
	case "public":
		return &d.public, nil
	case "must-revalidate":
		return &d.mustRevalidate, nil
	case "proxy-revalidate":
		return &d.proxyRevalidate, nil
	case "must-understand":
		return &d.mustUnderstand, nil
	case "only-if-cached":
		return &d.onlyIfCached, nil
	}
	return nil, nil
}

// cacheControl reads Cache-Control, or else Pragma. A number that is malformed counts as 0 (RFC 9111,
// section 4.2.1). Semicolons and spaces separate too, so that no slip hides a private.
func cacheControl(h http.Header) (d directives) {
	lines := h["Cache-Control"]
	if len(lines) == 0 {
		for _, line := range h["Pragma"] {
			d.noCache = d.noCache || strings.Contains(strings.ToLower(line), "no-cache")
		}
	}
	for _, rest := range lines {
		for rest != "" {
			var name, arg string
			name, rest = cutToken(strings.TrimLeft(rest, separators))
			name = strings.ToLower(name)
			after, hasArg := strings.CutPrefix(strings.TrimLeft(rest, " \t"), "=")
			if hasArg {
				var closed bool
				arg, rest, closed = cutArgument(strings.TrimLeft(after, " \t"))
				if !closed {
					d.private = true // the open quote may have swallowed anything
				}
			}
			switch flag, number := d.fields(strings.Trim(name, `"'`)); {
			case flag != nil:
				*flag = true
				if flag == &d.noCache && d.noCacheFields == "" {
					d.noCacheFields = cmp.Or(arg, "*")
				} else if flag == &d.noCache {
					d.noCacheFields += "," + cmp.Or(arg, "*")
				}
			case name == "max-stale" && !hasArg:
				number.limit(maxSeconds * time.Second)
			case number != nil:
				number.limit(seconds(arg))
			}
		}
	}
	return d
}

// narrow makes a no-cache that lists fields cover only those, and returns them (RFC 9111, section
// 5.2.2.4). Load balancers add one beside their cookie, whatever the page is, so the response must state
// a lifetime. And it cannot be stored without a field that the cache reads.
func (d *directives) narrow(h http.Header) (fields []string) {
	if !d.maxAge.set && !d.sMaxAge.set && len(h["Expires"]) == 0 {
		return nil
	}
	for name := range members([]string{d.noCacheFields}) {
		name = http.CanonicalHeaderKey(name)
		// A word such as "true" was not meant as a field.
		if !strings.Contains(name, "-") || strings.HasSuffix(name, "Cache-Control") || strings.HasPrefix(name, "Content-") {
			return nil
		}
		fields = append(fields, name)
	}
	d.noCache = d.noCache && fields == nil
	return fields
}

const separators = ",; \t"

func cutToken(s string) (token, rest string) {
	if i := strings.IndexAny(s, separators+"="); i >= 0 {
		return s[:i], s[i:]
	}
	return s, ""
}

// cutArgument cuts a token or a quoted string off s.
func cutArgument(s string) (arg, rest string, closed bool) {
	if !strings.HasPrefix(s, `"`) {
		arg, rest = cutToken(s)
		return arg, rest, true
	}
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return s[1:i], s[i+1:], true
		}
	}
	return "", "", false
}

// seconds reads delta-seconds, and anything else as 0.
func seconds(s string) time.Duration {
	if strings.Trim(s, "0123456789") != "" {
		return 0
	}
	n, _ := strconv.ParseUint(s, 10, 64) // the greatest value on overflow, and 0 if s is empty
	return time.Duration(min(n, maxSeconds)) * time.Second
}

// cdnCacheControl reads CDN-Cache-Control. It reports false for one that is absent, empty or
// malformed, which is to be ignored (RFC 9213, section 2.1).
func cdnCacheControl(h http.Header) (d directives, ok bool) {
	lines := h["Cdn-Cache-Control"]
	if len(lines) == 0 {
		return d, false
	}
	dict, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil {
		return d, false
	}
	for _, name := range dict.Names() {
		member, _ := dict.Get(name)
		item, _ := member.(httpsfv.Item)
		switch flag, number := d.fields(name); {
		case flag != nil:
			on, isBool := item.Value.(bool)
			*flag = on || !isBool
		case number != nil:
			n, isInteger := item.Value.(int64)
			if !isInteger || n < 0 {
				return directives{}, false
			}
			number.limit(time.Duration(min(n, maxSeconds)) * time.Second)
		}
	}
	return d, len(dict.Names()) > 0
}

const rfc850 = "Monday, 02-Jan-06 15:04:05 GMT"

// httpDate reads a field that holds one date, in any letter case. It is stricter than
// [http.ParseTime], which takes dates that RFC 9111 wants treated as expired.
func httpDate(lines []string, now time.Time) (time.Time, bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(strings.TrimSpace(lines[0]))
	_, given, _ := strings.Cut(text, " ") // the day's name need not be the right one
	for _, layout := range []string{http.TimeFormat, rfc850, time.ANSIC} {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		if _, exact, _ := strings.Cut(t.Format(layout), " "); !strings.EqualFold(given, exact) {
			break
		}
		if later := t.AddDate(100, 0, 0); layout == rfc850 && later.Before(now.AddDate(50, 0, 0)) {
			t = later // RFC 9110, section 5.6.7
		}
		return t, true
	}
	return time.Time{}, false
}
