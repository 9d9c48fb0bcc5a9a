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
	return freeAddrs(t, portCount, 0)
}

// busOffset is how far above a cluster node's port its bus is. Redis 6 cannot be told otherwise.
const busOffset = 10000

// freeAddrs picks one of the first count ports, reserves it at each of the offsets, and returns its address.
func freeAddrs(t TB, count int, offsets ...int) string {
	t.Helper()
	forkMu.Lock()
	defer forkMu.Unlock()
	var err error
	for range 1000 {
		port := firstPort + rand.IntN(count)
		var held []net.PacketConn
		release := func() {
			for _, reservation := range held {
				_ = reservation.Close()
			}
		}
		for _, offset := range offsets {
			var reservation net.PacketConn
			reservation, err = reserve(loopback(port + offset))
			if err != nil {
				break
			}
			held = append(held, reservation)
		}
		if err == nil {
			t.Cleanup(release)
			return loopback(port)
		}
		release()
	}
	must(t, err)
	return ""
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func reserve(addr string) (net.PacketConn, error) {
	reservation, err := net.ListenPacket("udp", addr)
	if err != nil {
		return nil, err
	}
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		_ = reservation.Close()
		return nil, err
	}
	return reservation, probe.Close()
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
