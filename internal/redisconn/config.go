// Package redisconn turns a URL into connections to Redis servers.
//
// A [Conn] is one socket, driven by rueidis, that never redials, retries or redirects. Whoever
// holds one therefore knows which server ran a command, and that it ran at most once.
// [Primaries] connects to every primary that a [Config] leads to.
package redisconn

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const (
	defaultDialTimeout = 5 * time.Second
	bufferSize         = 32 << 10
	ringScale          = 8
)

// A Config says where the servers are and how to log in to them.
type Config struct {
	option rueidis.ClientOption
	unix   bool
	byKey  bool // track the keys that are read, never a prefix
	files  tlsFiles

	// loneWord is set while it is not known whether option.Password, which stood before the @ with no
	// colon, is a password or a user's name. wordIsUser is set if it has proved to be a name.
	loneWord, wordIsUser atomic.Bool

	callbacks sync.Map // of *callback, by callbackKey
}

// Parse reads a URL. What the URL leaves out comes from base, which may be nil. The URL may be
// empty if base has an address. No error shows a password.
func Parse(url string, base *rueidis.ClientOption) (*Config, error) {
	c := new(Config)
	if base != nil {
		c.option = *base
	}
	if err := c.applyURL(url); err != nil {
		return nil, errors.New("redis: bad URL: " + err.Error())
	}
	o := &c.option
	switch {
	case o.Dialer.Timeout < 0:
		return nil, errors.New("redis: the dial timeout is negative; leave it zero for the default")
	case o.Dialer.Timeout == 0:
		o.Dialer.Timeout = defaultDialTimeout
	}
	o.InitAddress = slices.Compact(slices.Clone(o.InitAddress))
	return c, nil
}

// Seeds returns the addresses given: of the server, of some cluster nodes, or of the sentinels.
func (c *Config) Seeds() []string { return c.option.InitAddress }

// Sentinel reports whether the seeds are sentinels.
func (c *Config) Sentinel() bool { return c.option.Sentinel.MasterSet != "" }

// clientOption copies the settings that are safe to honour, and fixes those that keep a client on
// one pipelined socket. It lists what to keep, so that a setting new to rueidis stays off.
func (c *Config) clientOption(addr string, use Use) rueidis.ClientOption {
	from := &c.option
	o := rueidis.ClientOption{
		InitAddress:         []string{addr},
		Dialer:              from.Dialer,
		TLSConfig:           from.TLSConfig,
		Username:            from.Username,
		Password:            from.Password,
		AuthCredentialsFn:   from.AuthCredentialsFn,
		ClientName:          from.ClientName,
		ClientSetInfo:       from.ClientSetInfo,
		ClientNoEvict:       from.ClientNoEvict,
		SelectDB:            from.SelectDB,
		MaxFlushDelay:       from.MaxFlushDelay,
		AlwaysRESP2:         from.AlwaysRESP2,
		ReadBufferEachConn:  max(from.ReadBufferEachConn, bufferSize),
		WriteBufferEachConn: max(from.WriteBufferEachConn, bufferSize),

		RingScaleEachConn: ringScale,
		DisableCache:      true, // pushes never reach rueidis
		ForceSingleClient: true,
		PipelineMultiplex: -1,
		BlockingPipeline:  -1,
		AlwaysPipelining:  use != lone,
		DisableRetry:      true,
	}
	if o.ClientSetInfo == nil {
		o.ClientSetInfo = rueidis.DisableClientSetInfo
	}
	if use == Sentinel {
		s := &from.Sentinel
		o.Username = s.Username
		o.Password = s.Password
		o.ClientName = s.ClientName
		o.TLSConfig = s.TLSConfig
		o.AuthCredentialsFn = nil
		o.SelectDB = 0
		o.ClientNoEvict = false
		o.Dialer = s.Dialer
		if o.Dialer.Timeout <= 0 {
			o.Dialer.Timeout = from.Dialer.Timeout
		}
	}
	return o
}
