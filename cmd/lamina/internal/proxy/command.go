// Package proxy is the command that runs a caching reverse proxy in front of one HTTP server.
package proxy

import (
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/middleware/httpcache"
)

// settings are the flags of the proxy command.
type settings struct {
	listen, upstream, redis, service string
	admin, certFile, keyFile         string
	trustedProxies                   []string
	localMiB, inFlightMiB            uint32
	preserveHost, adminActions       bool
	namedService                     bool // --service was given
	mode                             cache.Mode
	upstreamTimeout, clientTimeout   time.Duration
	redisTimeout, shutdownTimeout    time.Duration
	options                          httpcache.Options
}

// Command returns the proxy command.
func Command() *cobra.Command {
	s := settings{options: httpcache.Options{Name: "proxy", BackgroundRefresh: true}}
	cmd := &cobra.Command{
		Use:   "proxy --upstream URL",
		Short: "Run a caching reverse proxy",
		Long: `Run a caching reverse proxy in front of one HTTP server.

Responses are cached as their headers say. With --redis, proxies that are given the
same --service share their responses and their purges. To share those that vary
by a password or short cookies, they also need the same $LAMINA_ID_KEY: 32 bytes,
in base64. An interrupt lets the requests under way finish.

Each flag can come from the environment: --local-mib from LAMINA_PROXY_LOCAL_MIB,
and so on. The command line outranks it.`,
		Example: `  lamina proxy --upstream http://localhost:3000
  lamina proxy --listen :8080 --upstream http://localhost:3000 --redis redis://localhost:6379`,
		Args: usage.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flagsFromEnvironment(cmd); err != nil {
				return err
			}
			if !cmd.Flags().Changed("redis") { // not the flag's default, which help would print with its password
				s.redis = os.Getenv("REDIS_URL")
			}
			s.namedService = cmd.Flags().Changed("service")
			return s.run(cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	f, o := cmd.Flags(), &s.options
	f.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the `address` to listen on")
	f.StringVar(&s.upstream, "upstream", "", "the `URL` of the server to cache (required)")
	f.StringVar(&s.redis, "redis", "",
		"the `URL` of Redis (default $REDIS_URL; with neither, the cache is in memory only)")
	f.DurationVar(&s.redisTimeout, "redis-timeout", 0,
		"how long a request may wait for Redis before it goes on without (default 250ms)")
	f.StringVar(&s.service, "service", "proxy", "the `name` that starts every key; proxies given the same share responses")
	f.BoolVar(&s.preserveHost, "preserve-host", false, "send the client's Host, not the upstream's")
	f.Uint32Var(&s.localMiB, "local-mib", 256, "the memory for responses, in `MiB`")
	f.Uint32Var(&s.inFlightMiB, "in-flight-mib", 0,
		"the memory for responses on their way to clients, in `MiB` (default --local-mib)")
	f.StringSliceVar(&s.trustedProxies, "trusted-proxy", nil,
		"`addresses` or CIDR ranges of load balancers whose forwarding headers are kept")
	f.StringVar(&s.certFile, "tls-cert", "", "the PEM `file` of the certificate chain, to serve HTTPS")
	f.StringVar(&s.keyFile, "tls-key", "", "the PEM `file` of its private key")
	f.StringVar(&s.admin, "admin", "", "the `address` for health, metrics and the status page; keep it private")
	f.BoolVar(&s.adminActions, "admin-actions", false, "let the status page change the mode and purge")
	f.TextVar(&s.mode, "mode", cache.ModeOn, "the `mode` to start in: on, shadow or off")
	f.DurationVar(&s.upstreamTimeout, "upstream-timeout", time.Minute,
		"how long the upstream may take to start a response; 0 is no limit")
	f.DurationVar(&s.clientTimeout, "client-timeout", time.Minute,
		"how long a client may stall a request's body or a response; 0 is no limit")
	f.DurationVar(&s.shutdownTimeout, "shutdown-timeout", 20*time.Second,
		"how long requests may take to finish after an interrupt")
	f.DurationVar(&o.TTL, "ttl", 0, "the freshness of a response that states none")
	f.DurationVar(&o.MaxHeuristicTTL, "max-heuristic-ttl", time.Hour,
		"the most freshness guessed from Last-Modified; 0 guesses none")
	f.DurationVar(&o.StaleWhileRevalidate, "stale-while-revalidate", 0,
		"how long an expired response is served while it is refreshed")
	f.DurationVar(&o.StaleIfError, "stale-if-error", 0, "how long an expired response stands in for a failing upstream")
	f.BoolVar(&o.IgnoreClientNoCache, "ignore-client-no-cache", false, "do not let a request's Cache-Control force a load")
	f.StringSliceVar(&o.KeepQuery, "keep-query", nil, "the only query `parameters` to keep")
	f.StringSliceVar(&o.DropQuery, "drop-query", nil, "query `parameters` to drop, such as 'utm_*'")
	f.StringSliceVar(&o.CredentialHeaders, "credential-header", nil,
		"request `headers` that count as Authorization does, beyond those whose names show it")
	f.StringSliceVar(&o.UnkeyedHeaders, "unkeyed-header", nil,
		"request `headers` that no response depends on, such as 'X-Debug-*'")
	f.StringSliceVar(&o.IgnoreCookies, "ignore-cookie", nil, "`cookies` to take out of requests, such as '_ga*'")
	f.StringSliceVar(&o.ReadOnlyPaths, "read-only-path", nil, "`paths` at which a POST purges nothing, such as /graphql")
	f.BoolVar(&o.Public, "public", false,
		"responses are the same whoever asks, so cache them for requests with cookies or credentials too")
	return cmd
}

// flagsFromEnvironment sets the flags that the command line has not. An empty variable counts as unset.
func flagsFromEnvironment(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, entry := range os.Environ() {
		variable, value, _ := strings.Cut(entry, "=")
		name, ours := strings.CutPrefix(variable, "LAMINA_PROXY_")
		name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		value = strings.TrimSpace(value)
		// Other names are not errors: Kubernetes sets LAMINA_PROXY_PORT for a service of that name.
		if ours && value != "" && flags.Lookup(name) != nil && !flags.Changed(name) {
			if err := flags.Set(name, value); err != nil {
				return usage.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}
