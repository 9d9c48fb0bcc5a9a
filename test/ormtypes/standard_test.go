package ormtypes_test

import (
	"database/sql"
	"encoding/json"
	"html/template"
	"math/big"
	"net/http"
	"net/mail"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"golang.org/x/text/language"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

const document = `{"id": 9007199254740993, "name": "Zoë", "price": 1.5, "tags": ["a", null], "size": {"w": 2}, "active": true}`

type apiKey struct{ value string }

func (apiKey) MarshalText() ([]byte, error)       { return []byte("[redacted]"), nil }
func (k *apiKey) UnmarshalText(text []byte) error { k.value = string(text); return nil }

type (
	discount interface{ apply(cents int) int }
	percent  struct{ Off int }
	fixed    struct{ Cents int }
)

func (p percent) apply(cents int) int { return cents * (100 - p.Off) / 100 }
func (f fixed) apply(cents int) int   { return cents - f.Cents }

func standardTypes(t trial) {
	var object, exact map[string]any
	check(t, json.Unmarshal([]byte(document), &object))
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	check(t, decoder.Decode(&exact))
	noOption(t, object)
	noOption(t, struct{ Data any }{exact})
	noOption(t, json.RawMessage(document))
	noOption(t, must(structpb.NewStruct(object)))

	type row struct {
		ID    uuid.UUID
		Note  sql.NullString
		Seen  sql.NullTime
		Count sql.Null[int32]
	}
	noOption(t, row{uuid.UUID{1}, sql.NullString{String: "a", Valid: true}, sql.NullTime{Time: time.Now(), Valid: true}, sql.Null[int32]{}})
	noOption(t, []decimal.Decimal{decimal.RequireFromString("12.50"), decimal.New(5, 0).Sub(decimal.New(5, 0)), {}})
	noOption(t, new(big.Int).Lsh(big.NewInt(-3), 200))
	noOption(t, must(url.Parse("https://user@example.com/a%2Fb?q=1#top")))
	noOption(t, http.Header{"Accept": {"a", "b"}})
	noOption(t, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")})
	noOption(t, must(mail.ParseAddress("Zoë <zoe@example.com>")))
	noOption(t, language.MustParse("de-CH"))
	noOption(t, regexp.MustCompile(`^/items/(?P<id>\d+)$`))

	type schedule struct {
		mu    sync.RWMutex
		Zone  *time.Location
		Opens time.Duration
	}
	s := &schedule{Zone: must(time.LoadLocation("Europe/Berlin")), Opens: 9 * time.Hour}
	noOption(t, s)
	s.mu.Lock()
	if got := stored(t, nil, s, without("mu")); !got.mu.TryLock() {
		t.Error("a copy came back locked")
	}

	oneLine(t, codec.Msgpack{Types: &codec.Types{"percent": percent{}, "fixed": fixed{}}}, []discount{percent{10}, fixed{50}})
	oneLine(t, codec.Msgpack{Unexported: codec.Keep}, struct{ Key apiKey }{apiKey{"sesame"}})

	localOnly(t, regexp.MustCompilePOSIX("a|ab"))
	localOnly(t, must(template.New("page").Parse("<p>{{.}}</p>")))
}
