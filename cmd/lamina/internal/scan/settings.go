package scan

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Warning is a setting or a state of one server that harms a cache. Its JSON is the tool's output.
type Warning struct {
	Server string `json:"server"`
	Kind   string `json:"kind"` // "eviction-policy" or "tracking-table"
	Text   string `json:"text"`
}

// defaultTrackingLimit stands in for tracking-table-max-keys where CONFIG is denied, as on managed services.
const defaultTrackingLimit = 1_000_000

// Warnings checks the server's eviction policy and its tracking table. A setting that the
// server will not reveal gives no warning, except that the table's limit is then taken to be the default.
func (r Redis) Warnings(ctx context.Context) (warnings []Warning) {
	b := r.Conn.B()
	replies, err := r.do(ctx, b.Info().Build(), b.ConfigGet().Parameter("tracking-table-max-keys").Build())
	if err != nil {
		return nil
	}
	info, _ := replies[0].ToString()
	field := func(name string) string {
		_, rest, _ := strings.Cut(info, "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\n")
		return strings.TrimSpace(value)
	}
	if text := judgePolicy(field("maxmemory_policy"), field("maxmemory") == "0"); text != "" {
		warnings = append(warnings, Warning{r.Conn.Addr, "eviction-policy", text})
	}
	config, _ := replies[1].AsStrMap()
	limit, err := strconv.ParseInt(config["tracking-table-max-keys"], 10, 64)
	if err != nil {
		limit = defaultTrackingLimit
	}
	if used, _ := strconv.ParseInt(field("tracking_total_keys"), 10, 64); limit > 0 && used >= limit-limit/20 {
		warnings = append(warnings, Warning{r.Conn.Addr, "tracking-table", fmt.Sprintf(
			"the tracking table is full, with %s of %s keys, so clients that track keys check their local copies "+
				"again and again; track by prefix, or raise tracking-table-max-keys",
			humanize.Comma(used), humanize.Comma(limit))})
	}
	return warnings
}

func judgePolicy(policy string, unlimited bool) string {
	const remedy = "allkeys-lru, or volatile-lru if keys without a TTL must stay"
	if unlimited {
		return "maxmemory is not set, so Redis grows until its host runs out of memory; " +
			"set it, and set maxmemory-policy to " + remedy
	}
	var harm string
	switch policy {
	case "noeviction":
		harm = "a full Redis stores no new entry"
	case "allkeys-random", "volatile-random", "allkeys-lrm", "volatile-lrm":
		harm = "a full Redis evicts generations that are in use, and each takes its entries with it"
	default:
		return ""
	}
	return fmt.Sprintf("maxmemory-policy is %s, so %s; use %s", policy, harm, remedy)
}
