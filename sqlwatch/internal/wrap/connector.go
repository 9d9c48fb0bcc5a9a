// Package wrap puts a database/sql driver's connections under a tracker.
//
// A wrapper has every optional method of package driver. Where the driver lacks one, the wrapper does
// what database/sql would have done without it.
package wrap

import (
	"context"
	"database/sql/driver"
	"io"

	"github.com/lamina/lamina/sqlwatch/internal/track"
)

// Connector returns a connector whose connections are those of inner, followed by t. remedy may be nil.
func Connector(t *track.Tracker, inner driver.Connector, remedy Remedy) driver.Connector {
	return &connector{inner, t, remedy}
}

// A Remedy knows the errors that the watcher has caused, and that keep a statement from beginning. For those it returns
// a statement that removes the cause, and for any other "".
type Remedy func(err error) (statement string)

type connector struct {
	driver.Connector
	t      *track.Tracker
	remedy Remedy
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := &Conn{inner: inner, session: c.t.NewSession(ctx, Direct{inner}), remedy: c.remedy}
	if err := ctx.Err(); err != nil { // the session has no baseline, and the driver may have dropped the connection
		_ = inner.Close()
		return nil, err
	}
	_, resets := inner.(driver.SessionResetter)
	if validator, ok := inner.(driver.Validator); ok && resets {
		return validatedConn{conn, validator}, nil
	}
	return conn, nil
}

func (c *connector) Close() error {
	if closer, ok := c.Connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Started is [track.Session.Started].
func (c *Conn) Started() bool { return c.session.Started() }

// A validatedConn is a type apart, since database/sql keeps a connection whose transaction was
// cancelled only if it can be both reset and validated.
type validatedConn struct {
	*Conn
	driver.Validator
}

// Named returns the connector that sql.Open would use for a data source.
func Named(d driver.Driver, dataSource string) (driver.Connector, error) {
	if opener, ok := d.(driver.DriverContext); ok {
		return opener.OpenConnector(dataSource)
	}
	return named{d, dataSource}, nil
}

type named struct {
	driver     driver.Driver
	dataSource string
}

func (n named) Connect(context.Context) (driver.Conn, error) { return n.driver.Open(n.dataSource) }

func (n named) Driver() driver.Driver { return n.driver }
