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
	"os"
	"path/filepath"
	"time"
)

// A TLSServer is a Redis that takes only TLS on its port.
type TLSServer struct {
	*RedisServer
	authority *Authority
}

// RedisTLS starts a server whose URL is rediss://. It asks for no client certificate.
func RedisTLS(t TB, args ...string) *TLSServer {
	t.Helper()
	a := NewAuthority(t)
	own := append(a.ServerArgs("localhost", "127.0.0.1"), "--tls-auth-clients", "no")
	return &TLSServer{Redis(t, append(own, args...)...), a}
}

// TLSConfig returns a client configuration that trusts the server.
func (r *TLSServer) TLSConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(r.authority.certificate)
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", MinVersion: tls.VersionTLS12}
}

// CAFile returns the path of the certificate to trust, in PEM.
func (r *TLSServer) CAFile() string { return r.authority.File }

// An Authority issues certificates for servers and clients.
type Authority struct {
	File string // its own certificate, in PEM

	t           TB
	dir         string
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes an authority whose files last until the test ends.
func NewAuthority(t TB) *Authority {
	t.Helper()
	dir, err := os.MkdirTemp("", "lamina")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	a := &Authority{t: t, dir: dir}
	template := certificateTemplate("lamina test", time.Now().Add(24*time.Hour))
	template.IsCA, template.BasicConstraintsValid = true, true
	a.certificate, a.key = a.sign(template)
	a.File = a.write("ca.pem", "CERTIFICATE", a.certificate.Raw)
	return a
}

// Issue writes a certificate for the hosts, which may be IP addresses, and its key. Issuing again
// for the same holder overwrites both files.
func (a *Authority) Issue(holder string, expires time.Time, hosts ...string) (certFile, keyFile string) {
	a.t.Helper()
	template := certificateTemplate(holder, expires)
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	certificate, key := a.sign(template)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(a.t, err)
	return a.write(holder+".pem", "CERTIFICATE", certificate.Raw), a.write(holder+".key", "PRIVATE KEY", keyDER)
}

// ServerArgs returns the arguments with which [Redis], [Cluster] and [Sentinel] take only TLS, prove
// the hosts' names, and ask each client for a certificate.
func (a *Authority) ServerArgs(hosts ...string) []string {
	a.t.Helper()
	certFile, keyFile := a.Issue(rand.Text(), a.certificate.NotAfter, hosts...)
	return []string{
		"--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-ca-cert-file", a.File,
		"--tls-cluster", "yes", "--tls-replication", "yes",
	}
}

func certificateTemplate(holder string, expires time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: holder}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: expires,
	}
}

// sign makes a key and its certificate. The authority's own signs itself.
func (a *Authority) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(a.t, err)
	parent, signer := a.certificate, a.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(a.t, err)
	certificate, err := x509.ParseCertificate(der)
	must(a.t, err)
	return certificate, key
}

func (a *Authority) write(name, kind string, der []byte) string {
	a.t.Helper()
	path := filepath.Join(a.dir, name)
	must(a.t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}
