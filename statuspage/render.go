package statuspage

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lamina/lamina/internal/inspect"
)

var (
	//go:embed assets/*.html
	templateFiles embed.FS
	//go:embed assets/style.css
	style template.CSS
	//go:embed assets/refresh.js
	script template.JS
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style": func() template.CSS { return style }, "script": func() template.JS { return script },
		"count": formatCount, "rate": formatRate, "percent": formatPercent, "seconds": formatSeconds,
		"sentence": sentence, "readable": inspect.Readable, "join": strings.Join,
		"bytes": func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) },
		"size":  func(n int) string { return humanize.IBytes(uint64(n)) },
		"until": func(t time.Time) float64 { return time.Until(t).Seconds() },
		"words": func(name string) string { return strings.ReplaceAll(name, "_", " ") },
		"list":  func(items ...string) []string { return items },
	}).ParseFS(templateFiles, "assets/*.html"))
})

// contentPolicy lets a browser run the page's own style and script, and nothing else. No other page may frame it.
var contentPolicy = sync.OnceValue(func() string {
	digest := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	return fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; connect-src 'self'; "+
		"img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
		digest(string(style)), digest(string(script)))
})

// A page is all that one response shows, as HTML or as JSON.
type page struct {
	Service string  `json:"service"`
	Options Options `json:"-"`
	View    string  `json:"-"`
	Error   string  `json:"error,omitempty"`
	receipt
	Report  *report  `json:"report,omitempty"`
	Explain *explain `json:"explain,omitempty"`

	query url.Values // that gives this view again; it holds no secret
}

// Link returns the URL of this view with one parameter set, or left out if the value is "".
func (p *page) Link(name, value string) template.URL {
	query := url.Values{name: {value}}
	for other, values := range p.query {
		if other != name {
			query[other] = values
		}
	}
	if value == "" {
		delete(query, name)
	}
	return template.URL("?" + query.Encode())
}

// A response is a page on its way to a visitor.
type response struct {
	w    http.ResponseWriter
	json bool
	page page
}

// maxErrorBytes bounds an error, which may quote an input.
const maxErrorBytes = 1000

func (out *response) fail(status int, err error) {
	out.page.Error = inspect.Shorten(err.Error(), maxErrorBytes)
	out.send(status)
}

// redirect sends a browser on to a view. The reference is relative, since a proxy or http.StripPrefix may have
// changed the path.
func (out *response) redirect(query url.Values) {
	out.w.Header().Set("Location", "?"+query.Encode())
	out.w.WriteHeader(http.StatusSeeOther)
}

func (out *response) send(status int) {
	var body bytes.Buffer
	var err error
	h := out.w.Header()
	if out.json {
		h.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(&out.page)
	} else {
		h.Set("Content-Type", "text/html; charset=utf-8")
		err = templates().ExecuteTemplate(&body, "page.html", &out.page)
	}
	if err != nil {
		http.Error(out.w, "statuspage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Security-Policy", contentPolicy())
	h.Set("X-Content-Type-Options", "nosniff")
	out.w.WriteHeader(status)
	_, _ = body.WriteTo(out.w) // the visitor may have left
}

// formatCount is exact up to 99,999, and has three digits beyond.
func formatCount(n uint64) string {
	if n < 100_000 {
		return humanize.Comma(int64(n))
	}
	value, prefix := humanize.ComputeSI(float64(n))
	return threeDigits(value) + prefix
}

func formatRate(perSecond float64) string {
	if perSecond >= 10 {
		return formatCount(uint64(math.Round(perSecond)))
	}
	return strconv.FormatFloat(math.Round(perSecond*10)/10, 'f', -1, 64)
}

func formatPercent(share float64) string { return strconv.FormatFloat(100*share, 'f', 1, 64) + "%" }

func formatSeconds(s float64) string {
	s = math.Abs(s)
	switch {
	case s < 1:
		return threeDigits(s*1000) + " ms"
	case s < 60:
		return threeDigits(s) + " s"
	}
	text := (time.Duration(math.Round(s)) * time.Second).String()
	text = strings.Replace(strings.Replace(text, "m0s", "m", 1), "h0m", "h", 1)
	return strings.TrimSpace(strings.NewReplacer("h", " h ", "m", " min ", "s", " s").Replace(text))
}

func threeDigits(n float64) string {
	scale := 100.0
	for limit := 10.0; n >= limit && scale > 1; limit *= 10 {
		scale /= 10
	}
	return strconv.FormatFloat(math.Round(n*scale)/scale, 'f', -1, 64)
}
