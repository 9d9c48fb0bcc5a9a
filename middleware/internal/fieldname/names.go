package fieldname

import "strings"

// known holds the names that need no guess.
var known = func() map[string]Kind {
	kinds := make(map[string]Kind)
	for kind, names := range map[Kind]string{Harmless: harmless, Forwarding: forwarding, Negotiation: negotiation} {
		for name := range strings.FieldsSeq(names) {
			kinds[name] = kind
		}
	}
	return kinds
}()

const negotiation = "accept accept-language"

const forwarding = `
	forwarded x-forwarded-host x-forwarded-port x-forwarded-prefix x-forwarded-path x-forwarded-uri
	x-forwarded-proto x-forwarded-protocol x-forwarded-scheme x-forwarded-ssl
	x-original-host x-original-proto x-original-uri x-original-url x-rewrite-url x-script-name
	x-scheme x-url-scheme front-end-https cloudfront-forwarded-proto cf-visitor fastly-ssl`

const harmless = protocol + browsers + tracing + hops

// protocol holds what HTTP, gRPC and Connect act on themselves, or the cache does.
const protocol = `
	accept-encoding cache-control pragma connection keep-alive proxy-connection te content-length date
	range if-range if-match if-none-match if-modified-since if-unmodified-since max-forwards early-data priority
	idempotency-key grpc-timeout grpc-encoding grpc-accept-encoding grpc-previous-rpc-attempts connect-timeout-ms`

const browsers = `
	user-agent x-user-agent referer from dnt sec-gpc upgrade-insecure-requests purpose sec-purpose x-moz
	sec-speculation-tags postman-token`

const tracing = `
	request-id x-request-id x-correlation-id correlation-id x-trace-id x-span-id x-request-start x-queue-start
	traceparent tracestate baggage b3 uber-trace-id sentry-trace newrelic elastic-apm-traceparent request-context
	x-amzn-trace-id x-cloud-trace-context x-ot-span-context x-client-trace-id grpc-trace-bin grpc-tags-bin`

// hops holds what load balancers and CDNs say of themselves, and of the client's address and country.
const hops = `
	via cdn-loop surrogate-capability x-forwarded-for x-original-forwarded-for x-forwarded-server x-real-ip
	x-client-ip true-client-ip x-varnish x-timer connect-time total-route-time
	x-envoy-attempt-count x-envoy-decorator-operation x-envoy-expected-rq-timeout-ms x-envoy-external-address
	x-envoy-internal x-envoy-peer-metadata x-envoy-peer-metadata-id
	cf-ray cf-request-id cf-connecting-ip cf-connecting-ipv6 cf-ipcountry cf-ew-via x-amz-cf-id
	fastly-client-ip fastly-client fastly-ff akamai-origin-hop x-akamai-config-log-detail
	x-azure-ref x-azure-clientip x-azure-socketip x-azure-requestchain x-azure-fdid x-arr-log-id x-appgw-trace-id
	fly-request-id fly-client-ip fly-region fly-forwarded-port fly-forwarded-proto fly-forwarded-ssl x-vercel-id
	rndr-id render-proxy-ttl x-railway-request-id x-railway-edge do-connecting-ip`

var harmlessPrefixes = strings.Fields(`
	sec-fetch- sec-ch-ua x-b3- x-datadog- x-newrelic- cloudfront-viewer- cloudfront-is- x-vercel-ip-`)

// credentialWords make a header a credential if one stands between its hyphens.
var credentialWords = strings.Fields(`
	auth authentication authenticated oauth oidc bearer assertion cookie key session sid csrf xsrf
	user userid username userinfo uid email principal consumer identity claims
	cert certificate clientcert mtls dn cn`)

// secretEndings make a credential of a header if a word of it ends so, and of a parameter that ends so.
var secretEndings = strings.Fields(`
	authorization token jwt secret password passwd signature credential credentials
	apikey accesskey authkey privatekey secretkey subscriptionkey sessionid sessid`)

var secretParameters = []string{"auth", "sig", "hmac", "pwd", "pass", "otp"}

// cursorEndings are those of parameters that page through a list.
var cursorEndings = strings.Fields(`
	pagetoken nexttoken continuationtoken paginationtoken skiptoken synctoken deltatoken resumetoken`)
