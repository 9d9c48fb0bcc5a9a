package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cmd/lamina/internal/census"
	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/internal/redisconn"
)

type auditOptions struct {
	walkOptions
	top int
}

func auditCommand() *cobra.Command {
	var o auditOptions
	cmd := &cobra.Command{
		Use:   "audit [--service NAME]",
		Short: "Say what is filling Redis",
		Long: `Audit scans every primary, and counts keys and memory by service, entity and version. It shows
the entries that no reader can reach, keys with no TTL, overlong keys, the dimensions with the most
values and the most crowded hash tags. Keys that are not lamina's are grouped by prefix.
It warns of an eviction policy that does not suit a cache, and of a full tracking table.

It only reads. Ctrl-C ends it with the result so far, marked as partial.`,
		Example: `  lamina audit
  lamina audit --service catalog --rate 5000
  lamina audit --json | jq .orphaned`,
		Args: usage.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	o.register(cmd, "count only the keys of the service with this `NAME`")
	cmd.Flags().IntVar(&o.top, "top", 10, "how many prefixes, dimensions and hash tags to list")
	return cmd
}

func (o *auditOptions) run(cmd *cobra.Command) error {
	if o.top < 1 {
		return usage.Errorf("--top is %d; it must be positive", o.top)
	}
	if err := o.settle(cmd, false); err != nil {
		return err
	}
	store, err := o.open()
	if err != nil {
		return err
	}
	defer store.Close()
	prefix := ""
	if o.service != "" {
		prefix = o.service + ":"
	}
	totals := census.New(store)
	started, err := o.walk(cmd.Context(), prefix, func(_ scan.Server, keys []scan.Key) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), o.timeout)
		defer cancel()
		return totals.Add(ctx, keys)
	})
	if !started {
		return err
	}
	report := totals.Report(o.top)
	report.Partial = err != nil
	report.Warnings = o.warnings(cmd.Context())
	return cmp.Or(printResult(cmd, &o.commonOptions, report, writeAudit), partialError(err))
}

// warnings checks the settings of each primary. The walk has reported any failure to reach them.
func (o *auditOptions) warnings(ctx context.Context) (warnings []scan.Warning) {
	config, err := redisconn.Parse(o.url, o.clientOption())
	if err != nil {
		return nil
	}
	conns, _ := config.Primaries(ctx)
	for _, conn := range conns {
		if !conn.Fragile {
			warnings = append(warnings, scan.Redis{Conn: conn, Timeout: o.timeout}.Warnings(ctx)...)
		}
		conn.Close()
	}
	return warnings
}

func usageText(u census.Usage) string {
	return display.Count(u.Keys, "key") + ", " + display.Bytes(u.Bytes)
}

func writeAudit(w io.Writer, r census.Report) {
	if r.Partial {
		fmt.Fprint(w, "PARTIAL: the scan did not reach every key.\n\n")
	}
	fmt.Fprintf(w, "total\t%s\n", usageText(r.Total))
	fmt.Fprintf(w, "entries\t%s\n", usageText(r.Entries))
	fmt.Fprintf(w, "orphaned\t%s (%s of the entries' memory)\n",
		usageText(r.Orphaned), display.Percent(r.Orphaned.Bytes, r.Entries.Bytes))
	fmt.Fprintf(w, "not lamina's\t%s\n", usageText(r.Foreign))
	writeFinding(w, "no TTL", r.NoTTL)
	writeFinding(w, "overlong", r.Overlong)

	columns := func(u census.Usage) string {
		return fmt.Sprintf("%11s\t%8s\t%s %6s", humanize.Comma(u.Keys), display.Bytes(u.Bytes),
			display.Bar(u.Bytes, r.Total.Bytes), display.Percent(u.Bytes, r.Total.Bytes))
	}
	const headings = "       KEYS\t  MEMORY\tSHARE OF MEMORY"
	for i, service := range r.Services {
		if i == 0 {
			fmt.Fprint(w, "\nSERVICE\t"+headings+"\tORPHANED\n")
		}
		row := func(indent string, g census.Group) {
			fmt.Fprintf(w, "%s%s\t%s\t%8s\n", indent, g.GroupName, columns(g.Usage), display.Percent(g.Orphaned.Bytes, g.Bytes))
		}
		row("", service)
		for _, g := range r.Groups {
			if g.Service == service.Service {
				row("  ", g)
			}
		}
	}
	list := func(heading string, rows []census.Named) {
		if len(rows) > 0 {
			fmt.Fprintf(w, "\n%s\t%s\n", heading, headings)
		}
		for _, row := range rows {
			name := row.Name.String()
			if row.Name == "" {
				name = "(no prefix)"
			}
			fmt.Fprintf(w, "%s\t%s\n", name, columns(row.Usage))
		}
	}
	list("OTHER PREFIX", r.Prefixes)
	list("HASH TAG", r.HashTags)
	writeDimensions(w, r.Dimensions)
	if r.Trimmed {
		fmt.Fprint(w, "\nA list had too many rows to keep, so its counts are lower bounds. The totals are exact.\n")
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(w, "\nWARNING: %s: %s.\n", display.Escape(warning.Server), warning.Text)
	}
}

func writeFinding(w io.Writer, label string, f census.Finding) {
	fmt.Fprintf(w, "%s\t%s\n", label, usageText(f.Usage))
	for _, key := range f.Examples {
		fmt.Fprintf(w, "\t  %s\n", key)
	}
}

func writeDimensions(w io.Writer, dimensions []census.Dimension) {
	if len(dimensions) > 0 {
		fmt.Fprint(w, "\nDIMENSION\tOF\tVALUES\n")
	}
	for _, d := range dimensions {
		values := humanize.Comma(d.Values)
		if d.Estimated {
			values = "about " + values
		}
		fmt.Fprintf(w, "%s\t%s:%s\t%s\n", d.Name, d.Service, d.Entity, values)
	}
}
