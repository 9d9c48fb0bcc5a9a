package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A TLSServer is a Redis that takes only TLS on its port, with a self-signed certificate.
type TLSServer struct {
	*RedisServer
	roots *x509.CertPool
}

// RedisTLS starts a server whose URL is rediss://. It asks for no client certificate.
func RedisTLS(t TB, args ...string) *TLSServer {
	t.Helper()
	r := &TLSServer{RedisServer: newRedis(t), roots: x509.NewCertPool()}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "lamina test"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	r.roots.AppendCertsFromPEM(certPEM)

	r.url = "rediss://" + r.addr
	r.launch(append([]string{
		"--port", "0", "--tls-port", portOf(r.addr), "--tls-auth-clients", "no",
		"--tls-cert-file", r.writeFile("cert.pem", "%s", certPEM),
		"--tls-key-file", r.writeFile("key.pem", "%s", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, args...))
	return r
}

// TLSConfig returns a client configuration that trusts the server.
func (r *TLSServer) TLSConfig() *tls.Config {
	return &tls.Config{RootCAs: r.roots, ServerName: "127.0.0.1", MinVersion: tls.VersionTLS12}
}

// CAFile returns the path of the server's certificate, in PEM.
func (r *TLSServer) CAFile() string { return r.file("cert.pem") }
