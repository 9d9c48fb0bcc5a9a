package main

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redis/rueidis"
	"github.com/spf13/cobra"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/keyspace/grammar"
)

// commonOptions are the flags of every command that operates on a cache's keys.
type commonOptions struct {
	url     string
	service string
	json    bool
	timeout time.Duration
}

func (o *commonOptions) register(cmd *cobra.Command, serviceHelp string) {
	flags := cmd.PersistentFlags()
	// The variable is not the flag's default, which help would print with its password.
	flags.StringVar(&o.url, "redis", "", "`URL` of the server, a cluster node or the sentinels (default $REDIS_URL)")
	flags.StringVar(&o.service, "service", "", serviceHelp)
	flags.BoolVar(&o.json, "json", false, "print the result as one line of JSON")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Second, "how long to wait for each answer from Redis")
}

// settle checks the flags, and fills in what comes from the environment.
func (o *commonOptions) settle(cmd *cobra.Command, needService bool) error {
	// An empty --redis, from an unset shell variable, must not select another server.
	if !cmd.Flags().Changed("redis") {
		o.url = os.Getenv("REDIS_URL")
	}
	o.url = strings.TrimSpace(o.url)
	o.service = strings.TrimSpace(o.service)
	badName := grammar.CheckName(o.service)
	switch {
	case o.url == "":
		return usage.Errorf("no server: give --redis URL, or set REDIS_URL")
	case o.timeout <= 0 || o.timeout > time.Hour:
		return usage.Errorf("--timeout is %v; it must be positive, and at most an hour", o.timeout)
	case cmd.Flags().Changed("service") && badName != nil:
		return usage.Errorf("--service %w", badName)
	case needService && o.service == "":
		return usage.Errorf("no service: give --service NAME")
	}
	return nil
}

func (o *commonOptions) clientOption() *rueidis.ClientOption {
	option := new(rueidis.ClientOption)
	option.Dialer.Timeout = o.timeout
	// The tool watches nothing. Without tracking it also publishes its deletes, for instances that cannot track.
	option.DisableCache = true
	return option
}

// open returns a backend, which routes each key to its primary.
func (o *commonOptions) open() (*redis.Backend, error) {
	b, err := redis.Open(o.url, &redis.Options{Client: o.clientOption()})
	if err != nil {
		return nil, usage.Wrap(err)
	}
	return b, nil
}

// printResult writes result as JSON, or else as text does, with its tabs aligned.
func printResult[T any](cmd *cobra.Command, o *commonOptions, result T, text func(io.Writer, T)) error {
	if o.json {
		return display.JSON(cmd.OutOrStdout(), result)
	}
	var out bytes.Buffer
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	text(columns, result)
	err := columns.Flush()
	_, writeErr := out.WriteTo(cmd.OutOrStdout())
	return cmp.Or(err, writeErr)
}
