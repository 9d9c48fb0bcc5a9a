package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
	"github.com/lamina/lamina/layer/remote/failover"
)

type invalidateOptions struct {
	commonOptions
	escaped bool
	scopes  []string
	idKey   idKeyOptions
}

func invalidateCommand() *cobra.Command {
	var o invalidateOptions
	cmd := &cobra.Command{
		Use:   "invalidate",
		Short: "Drop a service, an entity, a scope, tags or records",
		Long: `Invalidate deletes generations, as the library does, and exits 0 only once Redis has
acknowledged every delete. Running instances follow within their MaxStaleness.
It then waits up to 3 s for Redis's replicas, and warns if a failover could still undo a delete.

Ids, tags and values are exact bytes: give them as the service's Normalize would leave them.`,
		Example: `  lamina invalidate --service catalog all
  lamina invalidate --service catalog entity product
  lamina invalidate --service catalog scope tenant=42
  lamina invalidate --service catalog tag summer-sale brand:acme
  lamina invalidate --service catalog record product 915 916 --scope tenant=42`,
		Args: cobra.ArbitraryArgs, // NoArgs would quote the argument, which may be a Secret scope
		RunE: func(*cobra.Command, []string) error {
			return usage.Errorf("say what to invalidate: all, entity, scope, tag or record")
		},
	}
	o.register(cmd, "`NAME` of the service (required)")
	cmd.PersistentFlags().BoolVar(&o.escaped, "escaped", false,
		"read ids, tags and values as they stand in a key, with %XX and #digests")

	add := func(sub *cobra.Command, kind metrics.Target, targets func([]string) ([]target, error)) {
		sub.RunE = func(cmd *cobra.Command, args []string) error {
			if err := o.settle(cmd, true); err != nil {
				return err
			}
			list, err := targets(args)
			if err != nil {
				return usage.Wrap(err)
			}
			return o.run(cmd, kind, list)
		}
		cmd.AddCommand(sub)
	}
	add(&cobra.Command{
		Use: "all", Short: "Drop every entry of the service", Args: usage.Args(0, 0),
		Example: "  lamina invalidate --service catalog all",
	}, metrics.TargetAll, o.allTargets)
	add(&cobra.Command{
		Use: "entity NAME", Short: "Drop an entity's entries, in every scope and version", Args: usage.Args(1, 1),
		Example: "  lamina invalidate --service catalog entity product",
	}, metrics.TargetEntity, o.entityTargets)
	add(&cobra.Command{
		Use: "scope NAME=VALUE", Short: "Drop every entry under one value of a scope", Args: usage.Args(1, 1),
		Example: "  lamina invalidate --service catalog scope tenant=42",
	}, metrics.TargetScope, o.scopeTargets)
	add(&cobra.Command{
		Use: "tag NAME...", Short: "Drop every entry that has one of the tags", Args: usage.Args(1, -1),
		Example: "  lamina invalidate --service catalog tag summer-sale brand:acme",
	}, metrics.TargetTag, o.tagTargets)
	record := &cobra.Command{
		Use: "record ENTITY ID...", Short: "Drop records, in all their variants and versions", Args: usage.Args(2, -1),
		Example: `  lamina invalidate --service catalog record product 915 916 --scope tenant=42
  lamina invalidate --service catalog record stock berlin,915             # a struct id: its fields in order
  lamina invalidate --service catalog record stock --escaped 'a%2Cb,915'  # a field that holds a comma
  lamina invalidate --service catalog record account -- -7                # an id that starts with a dash
  lamina invalidate --service catalog record user --hidden zoe@example.com  # with LAMINA_ID_KEY set`,
	}
	record.Flags().StringArrayVar(&o.scopes, "scope", nil, "`NAME=VALUE`, once for each of the entity's scopes")
	o.idKey.register(record)
	add(record, metrics.TargetRecord, o.recordTargets)
	return cmd
}

// An invalidation is the command's result.
type invalidation struct {
	Service string          `json:"service"`
	Targets []targetOutcome `json:"targets"`

	kind   metrics.Target
	hidden bool // the ids were hidden
}

type targetOutcome struct {
	Target  string `json:"target"`
	Matched bool   `json:"matched"` // a generation existed, or may have
}

func (o *invalidateOptions) run(cmd *cobra.Command, kind metrics.Target, targets []target) error {
	store, err := o.open()
	if err != nil {
		return err
	}
	c, err := cache.New(cache.Config{
		Service: o.service, Backend: store, BackendTimeout: o.timeout, Logger: slog.New(slog.DiscardHandler),
		LocalBytes: 1 << 20, MaxStaleness: time.Hour, // nothing is read, so neither is needed
	})
	if err != nil {
		return errors.Join(err, store.Close())
	}
	// The backend closes first, so that what has been reported as failed is not tried again.
	defer c.Close()
	defer store.Close()

	result := invalidation{Service: o.service, kind: kind, hidden: o.idKey.wanted()}
	for i, t := range targets {
		outcome, err := t.invalidate(cmd.Context(), instance.Of(c), kind)
		if errors.Is(err, failover.ErrRecovering) {
			// The delete may be sent again, to another server, so its first answer does not show that nothing matched.
			outcome.Matched = true
			err = o.awaitRecovery(cmd.Context(), c)
		}
		if err != nil {
			return fmt.Errorf("%s was not acknowledged (%d of %d done; it is safe to run again): %w",
				t.label, i, len(targets), o.cause(cmd.Context(), c, err))
		}
		result.Targets = append(result.Targets, outcome)
	}
	if c.Drain(cmd.Context()) != nil {
		fmt.Fprintln(cmd.ErrOrStderr(),
			"warning: Redis's replicas have not confirmed the deletes; if it fails over now, run this again")
	}
	return printResult(cmd, &o.commonOptions, result, writeInvalidation)
}

// recoveryTime is ample for the recovery from a failover, in which running instances resend their deletes.
const recoveryTime = 5 * time.Second

// awaitRecovery waits until a delete that met a new primary holds for every instance.
func (o *invalidateOptions) awaitRecovery(ctx context.Context, c *cache.Cache) error {
	ctx, cancel := context.WithTimeout(ctx, recoveryTime+o.timeout)
	defer cancel()
	if err := c.Drain(ctx); !errors.Is(err, remote.ErrNotReplicated) {
		return err
	}
	return nil
}

func (t target) invalidate(ctx context.Context, core *instance.Core, kind metrics.Target) (targetOutcome, error) {
	if err := ctx.Err(); err != nil {
		return targetOutcome{}, err
	}
	existed, err := core.InvalidateGenerations(ctx, kind, t.keys...)
	return targetOutcome{t.label, existed > 0}, err
}

// cause returns why a delete failed. ErrQueued would mislead: the queue ends with this process.
func (o *invalidateOptions) cause(ctx context.Context, c *cache.Cache, err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.Is(err, cache.ErrQueued) {
		causes := joined.Unwrap()
		err = causes[len(causes)-1]
	}
	if c.Stats().BreakerOpen && !errors.Is(err, context.DeadlineExceeded) { // the delete may not have been tried
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		defer cancel()
		return cmp.Or(c.Health(ctx), err)
	}
	return err
}

func writeInvalidation(w io.Writer, r invalidation) {
	for _, t := range r.Targets {
		if t.Matched {
			fmt.Fprintf(w, "%s: invalidated %s\n", r.Service, t.Target)
		} else {
			fmt.Fprintf(w, "%s: %s matched no generation: nothing valid was cached under it, or a name or value is mistyped\n",
				r.Service, t.Target)
		}
	}
	if r.kind == metrics.TargetRecord && !slices.ContainsFunc(r.Targets, func(t targetOutcome) bool { return t.Matched }) {
		fmt.Fprintln(w, "A record needs one --scope NAME=VALUE for each of the entity's scopes, and no other.")
		if r.hidden {
			fmt.Fprintln(w, "The id key must be the service's Encryption.IDKey, and the entity must set HideIDs.")
		} else {
			fmt.Fprintln(w, "If the entity hides its ids, add --hidden.")
		}
		if slices.ContainsFunc(r.Targets, func(t targetOutcome) bool { return strings.Contains(t.Target, "://") }) {
			fmt.Fprintln(w, "To purge an HTTP response by its URL, use the status page or Middleware.Invalidate.")
		}
	}
}
