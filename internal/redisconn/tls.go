package redisconn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// tlsFiles are the PEM files that a URL names. They are read for each connection, since
// certificates are renewed on disk.
type tlsFiles struct {
	ca, cert, key string

	// What was last read without an error. It stands in while a renewal is half done.
	roots       atomic.Pointer[x509.CertPool]
	certificate atomic.Pointer[tls.Certificate]
}

func (f *tlsFiles) read() error {
	return errors.Join(f.readRoots(), f.readCertificate())
}

func (f *tlsFiles) readRoots() error {
	if f.ca == "" {
		return nil
	}
	pem, err := os.ReadFile(f.ca)
	if err != nil {
		return fmt.Errorf("tls_ca_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return errors.New("tls_ca_file holds no PEM certificate")
	}
	f.roots.Store(roots)
	return nil
}

func (f *tlsFiles) readCertificate() error {
	if f.cert == "" && f.key == "" {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
	}
	f.certificate.Store(&certificate)
	return nil
}

func (c *Config) applyTLS(secure bool, q url.Values) (err error) {
	o := &c.option
	if q.Has("tls") {
		on, err := boolean(q, "tls")
		if err != nil {
			return err
		}
		if secure && !on {
			return errors.New("the scheme asks for TLS, but the parameter ssl or tls turns it off; remove one of them")
		}
		secure = on
	}
	files := []string{"tls_ca_file", "tls_cert_file", "tls_key_file"}
	if !secure {
		if o.TLSConfig != nil || q.Has("skip_verify") || slices.ContainsFunc(files, q.Has) {
			return errors.New("there are TLS settings, but the scheme has no TLS; use rediss://")
		}
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.TLSConfig != nil {
		config = o.TLSConfig.Clone()
	}
	if q.Has("skip_verify") {
		config.InsecureSkipVerify, err = boolean(q, "skip_verify")
		if err != nil {
			return err
		}
	}
	if q.Has("tls_server_name") {
		config.ServerName = q.Get("tls_server_name")
	}
	for _, name := range files {
		if q.Has(name) && q.Get(name) == "" {
			return fmt.Errorf("%s is empty; give the path of a PEM file", name)
		}
	}
	c.files.ca = q.Get(files[0])
	c.files.cert = q.Get(files[1])
	c.files.key = q.Get(files[2])
	o.TLSConfig = config
	if o.Sentinel.TLSConfig == nil {
		o.Sentinel.TLSConfig = config
	}
	return c.files.read()
}

// certificateNames returns the names that the server at addr may prove, the likeliest first.
// A node that a cluster or a sentinel announced may prove its own name, or that of the first seed.
func (c *Config) certificateNames(config *tls.Config, addr string) []string {
	own, seed := hostOf(addr), hostOf(c.Seeds()[0])
	switch {
	case config.ServerName != "":
		return []string{config.ServerName}
	case slices.Contains(c.Seeds(), addr) || own == seed || isIP(seed):
		return []string{own}
	case isIP(own): // certificates seldom list addresses
		return []string{seed, own}
	default:
		return []string{own, seed}
	}
}

// tlsFor returns the configuration for one dial, with the files as they are now.
func (c *Config) tlsFor(config *tls.Config, name string) *tls.Config {
	fromURL := config == c.option.TLSConfig // the sentinels may have a configuration of their own
	config = config.Clone()
	config.ServerName = name
	if !fromURL {
		return config
	}
	_ = c.files.read() // after an error, what was read before is used
	if roots := c.files.roots.Load(); roots != nil {
		config.RootCAs = roots
	}
	if certificate := c.files.certificate.Load(); certificate != nil {
		config.Certificates = []tls.Certificate{*certificate}
	}
	return config
}

// hangUpHint names the likely reason why a server closed a new connection. Under TLS 1.3 a server
// judges the client's certificate after the dial has returned, and its alert is often lost.
func hangUpHint(config *tls.Config) string {
	if config == nil {
		return "if the server wants TLS, use rediss://"
	}
	if len(config.Certificates) == 0 && config.GetClientCertificate == nil {
		return "if the server wants a client certificate, give tls_cert_file and tls_key_file"
	}
	for _, certificate := range config.Certificates {
		switch leaf, now := certificate.Leaf, time.Now(); {
		case leaf == nil:
		case now.After(leaf.NotAfter):
			return "the client certificate expired on " + leaf.NotAfter.UTC().Format(time.RFC3339)
		case now.Before(leaf.NotBefore):
			return "the client certificate is not valid until " + leaf.NotBefore.UTC().Format(time.RFC3339)
		}
	}
	return "check that the server trusts the client certificate"
}

func isIP(host string) bool { return net.ParseIP(host) != nil }

func hostOf(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	return host
}
