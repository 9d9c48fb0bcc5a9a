// Catalog is a multi-tenant product catalogue over SQLite, cached with lamina.
//
// With no flags it runs a demo and exits. With -listen or -grpc it serves until interrupted.
// Its backend is Redis if REDIS_URL is set, and otherwise lives in the process.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
)

type options struct {
	httpAddr, grpcAddr string
	dbPath             string
	redisURL           string
}

func main() {
	opts := options{redisURL: strings.TrimSpace(os.Getenv("REDIS_URL"))}
	flag.StringVar(&opts.httpAddr, "listen", "", "serve pages and /metrics on this `address`, such as localhost:8080")
	flag.StringVar(&opts.grpcAddr, "grpc", "", "serve gRPC on this `address`, such as localhost:9090")
	flag.StringVar(&opts.dbPath, "db", "", "serve this SQLite `file`, which instances can share (default: a temporary one)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "catalog: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, opts, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "catalog:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out io.Writer) error {
	serving := opts.httpAddr != "" || opts.grpcAddr != ""
	if opts.dbPath != "" && !serving {
		return errors.New("-db needs -listen or -grpc; the demo changes prices, so it has a database of its own")
	}
	if opts.dbPath == "" {
		dir, err := os.MkdirTemp("", "catalog")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		opts.dbPath = filepath.Join(dir, "catalog.db")
	}
	db, err := openDB(ctx, opts.dbPath)
	if err != nil {
		return err
	}
	defer db.Close()

	if serving {
		return serve(ctx, opts, db, out)
	}
	return runDemo(ctx, db, backends(opts.redisURL), out)
}

// backends returns a function that opens the shared tier, once for each instance.
func backends(redisURL string) func() (backend.Backend, error) {
	if redisURL != "" {
		return func() (backend.Backend, error) { return redis.Open(redisURL, nil) }
	}
	store := memory.NewStore()
	return func() (backend.Backend, error) { return store.Open(), nil }
}
