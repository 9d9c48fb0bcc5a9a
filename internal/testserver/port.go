package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// These ports lie below the ephemeral range, so no outgoing connection or ":0" listener takes one.
const firstPort, portCount = 20000, 12000

// forkMu keeps a starting server from inheriting, until its exec, the listener that probes a port.
var forkMu sync.Mutex

// FreeAddr returns a loopback address on which nothing listens, reserved until the test ends.
//
// The reservation is a UDP socket on the same port number. Other test processes see it, the
// kernel frees it after a crash, and it leaves the TCP port to a server that may stop and start.
func FreeAddr(t TB) string {
	t.Helper()
	forkMu.Lock()
	addr, reservation, err := reserve()
	forkMu.Unlock()
	must(t, err)
	t.Cleanup(func() { _ = reservation.Close() })
	return addr
}

func reserve() (addr string, reservation net.PacketConn, err error) {
	for range 1000 {
		addr = net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(portCount)))
		if reservation, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", addr); err == nil {
			return addr, reservation, probe.Close()
		}
		_ = reservation.Close()
	}
	return "", nil, err
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
