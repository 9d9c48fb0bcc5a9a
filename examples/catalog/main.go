// Catalog is a multi-tenant product catalogue over SQLite or PostgreSQL, cached with lamina.
//
// With no flags it runs a demo and exits. With -listen or -grpc it serves until interrupted.
// Its backend is Redis if REDIS_URL is set, and otherwise lives in the process.
// Its database is PostgreSQL if DATABASE_URL is set, and otherwise SQLite.
package main

import (
	"context"
	"crypto/rand"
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
	databaseURL        string
	traffic            bool
}

func main() {
	opts := options{redisURL: strings.TrimSpace(os.Getenv("REDIS_URL")), databaseURL: strings.TrimSpace(os.Getenv("DATABASE_URL"))}
	flag.StringVar(&opts.httpAddr, "listen", "", "serve pages, /metrics and /debug/cache on this `address`, such as localhost:8080")
	flag.StringVar(&opts.grpcAddr, "grpc", "", "serve gRPC on this `address`, such as localhost:9090")
	flag.StringVar(&opts.dbPath, "db", "", "serve this SQLite `file`, which instances can share (default: DATABASE_URL, or a temporary file)")
	flag.BoolVar(&opts.traffic, "traffic", false, "add three shops, and keep browsing them and changing their prices")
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

func run(ctx context.Context, opts options, out io.Writer) (err error) {
	serving := opts.httpAddr != "" || opts.grpcAddr != ""
	if opts.dbPath != "" && !serving {
		return errors.New("-db needs -listen or -grpc; the demo changes prices, so it has a database of its own")
	}
	if opts.traffic && opts.httpAddr == "" {
		return errors.New("-traffic needs -listen")
	}
	db, discard, err := openDatabase(ctx, opts, serving)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, discard()) }()

	if serving {
		return serve(ctx, opts, db, out)
	}
	return runDemo(ctx, db, backends(opts.redisURL), out)
}

// openDatabase returns the database that opts ask for, and a function that closes it and removes it if it is temporary.
func openDatabase(ctx context.Context, opts options, serving bool) (_ database, discard func() error, _ error) {
	switch {
	case opts.dbPath != "":
		db, err := openSQLite(ctx, opts.dbPath)
		return db, db.Close, err
	case opts.databaseURL != "" && serving:
		db, err := openPostgres(ctx, opts.databaseURL, "lamina_catalog")
		return db, db.Close, err
	case opts.databaseURL != "":
		schema := "lamina_demo_" + strings.ToLower(rand.Text())
		db, err := openPostgres(ctx, opts.databaseURL, schema)
		return db, func() error {
			_, err := db.Exec("DROP SCHEMA " + schema + " CASCADE")
			return errors.Join(err, db.Close())
		}, err
	}
	dir, err := os.MkdirTemp("", "catalog")
	if err != nil {
		return database{}, nil, err
	}
	db, err := openSQLite(ctx, filepath.Join(dir, "catalog.db"))
	if err != nil {
		return database{}, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return db, func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }, nil
}

// backends returns a function that opens the shared tier, once for each instance.
func backends(redisURL string) func() (backend.Backend, error) {
	if redisURL != "" {
		return func() (backend.Backend, error) { return redis.Open(redisURL, nil) }
	}
	store := memory.NewStore()
	return func() (backend.Backend, error) { return store.Open(), nil }
}
