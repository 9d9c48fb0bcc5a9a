package sqlcache

import (
	"database/sql"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// A program sets its pool up on the handle, whose conns are only stand-ins. This file passes those settings on to the
// pool of real connections.
//
// database/sql tells a driver nothing of them, and has no getters, so they are read from the fields of the sql.DB.
// TestPoolSettingsReachTheRealConnections fails under a release of Go that has other fields.

// poolSettings are what a program has set. Zero stands for a default.
type poolSettings struct {
	open, idle         int
	lifetime, idleTime time.Duration
}

// A settingsLink ties the handle to the pool of real connections.
type settingsLink struct {
	handle, real *sql.DB

	handleMu           *sync.Mutex // guards the four fields of the handle that follow
	open, idle         *int
	lifetime, idleTime *time.Duration

	mu     sync.Mutex                   // guards writes to passed
	passed atomic.Pointer[poolSettings] // what the handle has while there is nothing to pass on
}

const (
	// idleConns is how many conns the handle keeps, unless the program says. One holds nothing while it is idle.
	idleConns = 251
	// noLimit is the handle's limit on open conns. It is not 0, so that a program's setting of 0 shows.
	noLimit = math.MaxInt32
)

func (l *settingsLink) init(handle, real *sql.DB) {
	l.handle = handle
	l.real = real
	l.handleMu = fieldOf[sync.Mutex](handle, "mu")
	l.open = fieldOf[int](handle, "maxOpen")
	l.idle = fieldOf[int](handle, "maxIdleCount")
	l.lifetime = fieldOf[time.Duration](handle, "maxLifetime")
	l.idleTime = fieldOf[time.Duration](handle, "maxIdleTime")
	l.passed.Store(&poolSettings{open: noLimit, idle: idleConns})
	handle.SetMaxOpenConns(noLimit)
	handle.SetMaxIdleConns(idleConns)
}

// fieldOf returns a field of db, or a variable of its own if there is no such field.
func fieldOf[T any](db *sql.DB, name string) *T {
	field := reflect.ValueOf(db).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return new(T)
	}
	return (*T)(field.Addr().UnsafePointer())
}

// read returns the handle's settings.
func (l *settingsLink) read() poolSettings {
	l.handleMu.Lock()
	defer l.handleMu.Unlock()
	return poolSettings{*l.open, *l.idle, *l.lifetime, *l.idleTime}
}

// passOn gives the real pool each setting that has changed. The limit on open connections is taken off the handle,
// where it would make hits wait behind slow queries.
func (l *settingsLink) passOn() {
	if l.read() == *l.passed.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.read()
	passed := l.passed.Load()
	if now.open != noLimit {
		l.real.SetMaxOpenConns(now.open)
		l.handle.SetMaxOpenConns(noLimit)
	}
	if now.idle != passed.idle {
		l.real.SetMaxIdleConns(now.idle)
	}
	if now.lifetime != passed.lifetime {
		l.real.SetConnMaxLifetime(now.lifetime)
	}
	if now.idleTime != passed.idleTime {
		l.real.SetConnMaxIdleTime(now.idleTime)
	}
	now.open = noLimit
	l.passed.Store(&now)
}
