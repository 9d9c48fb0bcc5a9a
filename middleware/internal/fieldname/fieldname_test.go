package fieldname

import (
	"strings"
	"testing"
)

func TestClassify(t *testing.T) {
	for want, names := range map[Kind]string{
		Credential: `Authorization Proxy-Authorization Cookie X-API-Key x_api_key Apikey X-Auth-Token X-AuthToken
			Private-Token X-Session-Id X-User-Id Remote-User X-Forwarded-Email X-Forwarded-Client-Cert X-Amzn-Oidc-Data
			Cf-Access-Jwt-Assertion Ocp-Apim-Subscription-Key X-Hub-Signature-256 X-Ms-Client-Principal auth-token-bin
			X-Ssl-Client-S-Dn Ssl-Client-Subject-Dn X-Ssl-Client-Cn X-Amzn-Mtls-Clientcert-Subject X-Arr-Clientcert`,
		Harmless: `User-Agent user-agent Referer Sec-Fetch-User Sec-Ch-Ua-Mobile X-Request-Id Traceparent X-B3-Traceid
			X-Forwarded-For Cf-Ray Rndr-Id X-Railway-Request-Id Do-Connecting-Ip X-Amzn-Trace-Id Idempotency-Key grpc-timeout
			Connect-Timeout-Ms`,
		Unknown: `X-Tenant Origin X-Author X-Keyboard X-Envoy-Original-Path Hx-Request
			Sec-Ch-Prefers-Color-Scheme Sec-Ch-Width ` + strings.Repeat("x", 200),
		Negotiation: "Accept accept-language",
		Forwarding:  "Forwarded X-Forwarded-Proto X_forwarded_host",
	} {
		for name := range strings.FieldsSeq(names) {
			if got := Classify(name); got != want {
				t.Errorf("%s is of kind %d, want %d", name, got, want)
			}
		}
	}
}

func TestIsSecretParameter(t *testing.T) {
	for want, names := range map[bool]string{
		true: `access_token accessToken token api_key apiKey api-key client_secret X-Amz-Signature sig PHPSESSID
			auth[token] user[password] token[] api.key private_key hmac otp pass`,
		false: "user key sort_key author page_token page[token] pageToken NextToken $skiptoken session design q compass",
	} {
		for name := range strings.FieldsSeq(names) {
			if IsSecretParameter(name) != want {
				t.Errorf("%s: want %t", name, want)
			}
		}
	}
}

func TestList(t *testing.T) {
	l, err := NewList([]string{" x-trace-* ", "REQ_NUM", "Req-Num"})
	if err != nil || !l.Has("Req-Num") || !l.Has("X-Trace-Span") || l.Has("Req-Number") || l.String() != "req-num,x-trace-*" {
		t.Errorf("got %s, %v", &l, err)
	}
	for _, bad := range []string{"", "*", "X-*-Id", "X-Token: hunter2"} {
		if _, err := NewList([]string{bad}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", bad, err)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	l, _ := NewList([]string{"Req-Num", "X-Trace-*"})
	const name = "X-A-Name-That-Is-Longer-Than-Thirty-Two-Bytes"
	if n := testing.AllocsPerRun(10, func() { Classify(name); IsSecretParameter(name); l.Has(name) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
