package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cmd/lamina/internal/census"
	"github.com/lamina/lamina/cmd/lamina/internal/keyname"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/keyspace"
)

type evictOptions struct {
	walkOptions
	entity, version string
	yes             bool
}

func evictCommand() *cobra.Command {
	var o evictOptions
	cmd := &cobra.Command{
		Use:   "evict --service NAME [--entity NAME --version VERSION] [--yes]",
		Short: "Free the memory of a service, or of a retired version",
		Long: `Evict deletes a service's keys from every primary, or the entries of one version of an entity.
It only counts them until it is given --yes. Even under the service's prefix, it leaves leases and
every key that lamina could not have written.

Evict frees memory; to stop values from being served, use invalidate.`,
		Example: `  lamina evict --service catalog --entity product --version v1-fcbhlq9d
  lamina evict --service catalog --entity product --version v1-fcbhlq9d --yes
  lamina evict --service old-catalog --yes`,
		Args: usage.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.register(cmd, "`NAME` of the service (required)")
	cmd.Flags().StringVar(&o.entity, "entity", "", "`NAME` of the entity whose version is retired")
	cmd.Flags().StringVar(&o.version, "version", "",
		"the retired `VERSION` as audit shows it, v1-fcbhlq9d, or v1 for all its shapes")
	cmd.Flags().BoolVar(&o.yes, "yes", false, "delete the keys")
	cmd.MarkFlagsRequiredTogether("entity", "version")
	return cmd
}

var versionPattern = regexp.MustCompile(`^v?([0-9]+)(?:-([0-9a-z]+))?$`)

// prefix returns what the keys to evict start with. An --entity that is given empty is an error:
// it must not widen the eviction to the service.
func (o *evictOptions) prefix(cmd *cobra.Command) (string, error) {
	if !cmd.Flags().Changed("entity") {
		return o.service + ":", nil
	}
	entity, err := entityName(o.entity)
	if err != nil {
		return "", usage.Wrap(err)
	}
	if m := versionPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(o.version))); m != nil {
		if version, err := strconv.Atoi(m[1]); err == nil {
			prefix := fmt.Sprintf("%s:%s:v%d-", o.service, entity, version)
			if shape := m[2]; shape != "" {
				prefix += shape + ":"
			}
			return prefix, nil
		}
	}
	return "", usage.Errorf(
		"--version is %q; write it as audit shows it, such as v1-fcbhlq9d, or v1 for all its shapes", o.version)
}

// An eviction is the command's result.
type eviction struct {
	Prefix  string `json:"prefix"`
	Deleted bool   `json:"deleted"` // false: the keys were only counted
	Partial bool   `json:"partial"`
	census.Usage
	Groups  map[string]census.Usage `json:"groups"`  // by what their keys start with
	Skipped census.Usage            `json:"skipped"` // under the prefix, but leases or not lamina's
}

func (o *evictOptions) run(cmd *cobra.Command) error {
	if err := o.settle(cmd, true); err != nil {
		return err
	}
	prefix, err := o.prefix(cmd)
	if err != nil {
		return err
	}
	r := eviction{Prefix: prefix, Deleted: o.yes, Groups: make(map[string]census.Usage)}
	started, err := o.walk(cmd.Context(), prefix, func(server scan.Server, keys []scan.Key) (err error) {
		var ours []scan.Key
		groups := make(map[string]string, len(keys))
		for _, k := range keys {
			// A lease soon expires, and its name could be another program's lock: "shop:lease:leader".
			parsed := keyname.Recognize(k.Name)
			if parsed.Kind != "" && parsed.Kind != keyspace.KindLease && strings.HasPrefix(k.Name, prefix) {
				ours = append(ours, k)
				groups[k.Name] = census.GroupOf(&parsed).String()
			} else {
				r.Skipped.Add(k)
			}
		}
		if o.yes {
			ours, err = server.Unlink(cmd.Context(), ours)
		}
		for _, k := range ours {
			group := r.Groups[groups[k.Name]]
			group.Add(k)
			r.Groups[groups[k.Name]] = group
			r.Add(k)
		}
		return err
	})
	if !started && r.Keys == 0 {
		return err
	}
	r.Partial = err != nil
	return cmp.Or(printResult(cmd, &o.commonOptions, r, writeEviction), partialError(err))
}

func writeEviction(w io.Writer, r eviction) {
	if r.Partial {
		fmt.Fprint(w, "PARTIAL: the scan did not reach every key.\n\n")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Groups)) {
		fmt.Fprintf(w, "%s\t%s\n", name, usageText(r.Groups[name]))
	}
	switch {
	case r.Keys == 0:
		fmt.Fprintf(w, "Found no lamina key that starts with %s\n", r.Prefix)
	case r.Deleted:
		fmt.Fprintf(w, "Deleted %s.\n", usageText(r.Usage))
	default:
		fmt.Fprintf(w, "Would delete %s. Nothing was deleted; add --yes to do it.\n", usageText(r.Usage))
	}
	if r.Skipped.Keys > 0 {
		fmt.Fprintf(w, "Left alone, since they are leases or not lamina's: %s.\n", usageText(r.Skipped))
	}
}
