package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/internal/redisconn"
)

// walkOptions are the flags of the commands that scan.
type walkOptions struct {
	commonOptions
	rate, limit int
}

func (o *walkOptions) register(cmd *cobra.Command, serviceHelp string) {
	o.commonOptions.register(cmd, serviceHelp)
	cmd.Flags().IntVar(&o.rate, "rate", 20_000, "the most keys to look at each second; 0 for no limit")
	cmd.Flags().IntVar(&o.limit, "limit", 50_000_000, "stop with a partial result after this many keys")
}

func (o *walkOptions) settle(cmd *cobra.Command, needService bool) error {
	if o.rate < 0 {
		return usage.Errorf("--rate is %d; it may not be negative", o.rate)
	}
	if o.limit < 1 {
		return usage.Errorf("--limit is %d; it must be positive", o.limit)
	}
	return o.commonOptions.settle(cmd, needService)
}

// walk visits the keys under prefix on every primary. started is false if it failed before it saw
// any, in which case there is no partial result to print.
func (o *walkOptions) walk(
	ctx context.Context, prefix string, visit func(scan.Server, []scan.Key) error,
) (started bool, err error) {
	config, err := redisconn.Parse(o.url, o.clientOption())
	if err != nil {
		return false, usage.Wrap(err)
	}
	conns, err := config.Primaries(ctx)
	if err != nil {
		return false, err
	}
	// The heap is mostly the hashes of the keys seen, which are cheap to mark and need no headroom.
	debug.SetGCPercent(40)
	bar := progressBar{shown: term.IsTerminal(int(os.Stderr.Fd()))}
	bar.redraw.Interval = 100 * time.Millisecond
	defer bar.erase()
	var servers []scan.Server
	for _, conn := range conns {
		defer conn.Close()
		server := scan.Redis{Conn: conn, Timeout: o.timeout}
		servers = append(servers, server)
		if bar.shown {
			size, _ := server.Size(ctx) // if DBSIZE is denied, the bar stays empty
			bar.total += size
		}
	}
	opts := scan.Options{Prefix: prefix, Rate: o.rate, Limit: o.limit, Progress: bar.advance}
	err = scan.Walk(ctx, servers, opts, func(s scan.Server, keys []scan.Key) error {
		err := visit(s, keys)
		started = started || err == nil
		return err
	})
	return started || err == nil || ctx.Err() != nil, err
}

// A progressBar redraws one line of standard error.
type progressBar struct {
	shown       bool
	done, total int64
	redraw      rate.Sometimes
}

const progressWidth = 40

func (b *progressBar) advance(n int) {
	b.done += int64(n)
	if b.shown {
		b.redraw.Do(func() {
			fmt.Fprintf(os.Stderr, "\rscanning %s %6s", display.Bar(b.done, b.total), display.Percent(b.done, b.total))
		})
	}
}

func (b *progressBar) erase() {
	if b.shown {
		fmt.Fprintf(os.Stderr, "\r%s\r", strings.Repeat(" ", progressWidth))
	}
}

// partialError explains the error of a walk whose result has been printed.
func partialError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the result is partial: %w", err)
}
