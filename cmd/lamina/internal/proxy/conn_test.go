package proxy

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"
)

// The sizes lie around those of the server's buffer, of the gathered writes and of a piece.
func TestBodiesOfEverySizeArriveWhole(t *testing.T) {
	certFile, keyFile, secure := writeCertificate(t, t.TempDir())
	secure.Transport.(*http.Transport).ForceAttemptHTTP2 = false
	defer secure.CloseIdleConnections()
	body := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	upstream := func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Cache-Control", r.URL.Path[1:])
		_, _ = w.Write(body[:size])
	}
	for client, url := range map[*http.Client]string{
		http.DefaultClient: startProxy(t, upstream).url,
		secure:             startProxy(t, upstream, "--tls-cert", certFile, "--tls-key", keyFile).url,
	} {
		for _, size := range []int{0, 1, 2049, 3900, 4096, 8200, bufferBytes - 100, bufferBytes + 1, 64<<10 + 1, len(body)} {
			for _, path := range []string{"/max-age=60?", "/max-age=60?", "/private?"} {
				if res, got := fetch(t, client, "GET", url+path+strconv.Itoa(size), nil); got != string(body[:size]) {
					t.Errorf("%s%s%d: got %s with %d other bytes", url, path, size, res.Proto, len(got))
				}
			}
		}
	}
}

func TestAFailedSendEndsTheConnection(t *testing.T) {
	listener := clientListener{orFatal(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)}
	defer listener.Close()
	client := orFatal(net.Dial("tcp", listener.Addr().String()))(t)
	defer client.Close()
	conn := orFatal(listener.Accept())(t).(*clientConn)

	conn.gather()
	orFatal(io.WriteString(conn, "lost"))(t)
	_ = conn.SetWriteDeadline(time.Unix(1, 0))
	if err := conn.send(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("send gave %v", err)
	}
	_ = conn.SetWriteDeadline(time.Time{})
	_, _ = io.WriteString(conn, "the next response")
	conn.Close()
	if got := orFatal(io.ReadAll(client))(t); len(got) > 0 {
		t.Errorf("after the gap, the client got %q", got)
	}
}
