package proxy

import (
	"crypto/tls"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/cmd/lamina/internal/usage"
)

// certificateLife is how long a certificate is used before its files are read again.
const certificateLife = 10 * time.Second

// certificateFiles are the proxy's certificate and key, which may be renewed on disk while it runs.
type certificateFiles struct {
	certFile, keyFile string
	log               *slog.Logger

	mu      sync.Mutex // guards what follows
	current *tls.Certificate
	read    time.Time
}

// tlsConfig returns nil if the proxy is to serve plain HTTP.
func (s *settings) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	files := &certificateFiles{certFile: strings.TrimSpace(s.certFile), keyFile: strings.TrimSpace(s.keyFile), log: log}
	switch {
	case files.certFile == "" && files.keyFile == "":
		return nil, nil
	case files.certFile == "" || files.keyFile == "":
		return nil, usage.Errorf("give both --tls-cert and --tls-key, or neither")
	}
	if err := files.load(); err != nil {
		return nil, usage.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{GetCertificate: files.get}, nil
}

func (f *certificateFiles) load() error {
	f.read = time.Now()
	certificate, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err == nil {
		f.current = &certificate
	}
	return err
}

func (f *certificateFiles) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.read) >= certificateLife {
		if err := f.load(); err != nil { // a renewal may have written only one of the files so far
			f.log.Warn("keeping the certificate that was read before", "error", err)
		}
	}
	return f.current, nil
}
