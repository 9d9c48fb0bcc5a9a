package testserver

import (
	"fmt"
	"os"
	"sync"
)

// TB is the part of [testing.TB] that servers need. Fatalf and Skipf do not return.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// A Program is a [TB] for a main function. Its zero value is ready; defer its Close.
type Program struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing: a program prints no call sites.
func (*Program) Helper() {}

// Cleanup registers f for Close.
func (p *Program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

// Fatalf prints the message, stops the servers and exits with status 1.
func (p *Program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	p.Close()
	os.Exit(1)
}

// Skipf is Fatalf: a program cannot go on without its server.
func (p *Program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

// Close runs the cleanups, last first.
func (p *Program) Close() {
	p.mu.Lock()
	cleanups := p.cleanups
	p.cleanups = nil
	p.mu.Unlock()
	for i := len(cleanups) - 1; i >= 0; i-- {
		cleanups[i]()
	}
}
