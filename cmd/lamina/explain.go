package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/keyreport"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
)

func explainCommand() *cobra.Command {
	var o commonOptions
	var withValue bool
	cmd := &cobra.Command{
		Use:   "explain KEY",
		Short: "Say what a key is, whether it is still valid, and why not",
		Long: `Explain shows a key's parts, TTL, size and freshness, each generation and each set of database
rows that it depends on, and whether a reader would accept it. KEY names an entry, a generation or a
lease. It changes nothing.

To find a record's keys, ask each primary: redis-cli --scan --pattern 'catalog:product:*:915*'`,
		Example: `  lamina explain 'catalog:product:v1-fcbhlq9d:tenant=42:g0k3f0a1x9k3f:915'
  lamina explain --value --json "$key"
  lamina explain catalog:gen:scope:tenant=42`,
		Args: usage.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// No key of ours holds a space or a quote, and redis-cli prints keys in quotes.
			key := strings.Trim(strings.TrimSpace(args[0]), `"'`)
			parsed, err := keyspace.Parse(key)
			if err != nil {
				return usage.Wrap(err)
			}
			if err := o.settle(cmd, false); err != nil {
				return err
			}
			if o.service != "" && o.service != parsed.Service {
				return usage.Errorf("the key belongs to service %s, not %s", parsed.Service, o.service)
			}
			store, err := o.open()
			if err != nil {
				return err
			}
			defer store.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), o.timeout)
			defer cancel()
			report, err := keyreport.Of(ctx, store, key, parsed, withValue)
			if err != nil {
				return err
			}
			return printResult(cmd, &o, report, writeExplanation)
		},
	}
	o.register(cmd, "refuse a key that is not of the service with this `NAME`")
	cmd.Flags().BoolVar(&withValue, "value", false, "decode the payload, where the codec allows")
	return cmd
}

func writeExplanation(w io.Writer, r *keyreport.Report) {
	line := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "%s\t%s\n", label, text)
		}
	}
	line("key", r.Key)
	line("status", string(r.Status))
	for _, reason := range r.Reasons {
		line("because", display.Escape(reason))
	}
	line("current key", r.CurrentKey)
	line("kind", string(r.Kind))
	line("service", r.Service)
	line("entity", r.Entity)
	if r.Version != nil {
		line("version", fmt.Sprintf("%d, shape %s", *r.Version, r.Shape))
	}
	line("scope", partsText(r.Scope))
	line("id", partsText(r.ID))
	line("vary", partsText(r.Vary))
	line("tag", partsText(r.Tag))
	if r.Overlong {
		line("overlong", "a digest stands for the last parts")
	}
	if r.Exists {
		ttl := "none"
		if r.TTLMillis > 0 {
			ttl = roughly(time.Duration(r.TTLMillis) * time.Millisecond)
		}
		line("ttl", ttl)
		line("size", display.Bytes(int64(r.Bytes)))
	}
	if r.Encrypted {
		line("payload", "encrypted")
	}
	if e := r.Entry; e != nil {
		if e.NotFound {
			line("payload", "none: the record was not found")
		} else {
			line("payload", display.Bytes(int64(e.PayloadBytes))+", "+e.Codec)
		}
		line("written", momentText(e.Written))
		line("fresh until", momentText(e.FreshUntil))
		if e.KeptUntil.After(e.FreshUntil) {
			line("kept until", momentText(e.KeptUntil))
		}
		if e.BySet {
			line("stored by", "Set, so GetOrLoad does not take it")
		}
		line("not for callers with", display.Escape(strings.Join(e.AbsentKeys, ", ")))
		line("for callers with the same", display.Escape(strings.Join(e.SameValues, ", ")))
		if e.AlwaysCheck {
			line("always check", "every read checks its generations")
		}
	}
	writeGenerations(w, r.Generations)
	writeRows(w, r.Rows)
	if r.Value != nil {
		heading := "VALUE"
		if r.ValueError != "" {
			heading += ", not decoded: " + display.Escape(r.ValueError)
		}
		fmt.Fprintf(w, "\n%s\n", heading)
		_ = display.JSON(w, r.Value) // it is valid JSON, and w is a buffer
	}
}

func writeGenerations(w io.Writer, gens []inspect.Generation) {
	if len(gens) > 0 {
		fmt.Fprint(w, "\nGENERATION\tSTATE\tVALUE\n")
	}
	for _, g := range gens {
		value := "-"
		if g.Value != 0 {
			value = fmt.Sprint(g.Value)
		}
		if g.Captured != 0 && g.Captured != g.Value {
			value += fmt.Sprintf(" (the entry has %d)", g.Captured)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", g.Key, g.State, value)
	}
}

func writeRows(w io.Writer, rows []keyreport.Rows) {
	if len(rows) > 0 {
		fmt.Fprint(w, "\nTABLE\tSTATE\tROWS\n")
	}
	for _, r := range rows {
		which := r.Which
		if len(r.Columns) > 0 {
			names := make([]string, len(r.Columns))
			for i, column := range r.Columns {
				names[i] = column.String()
			}
			which = fmt.Sprintf("where %s = #%s (a digest)", strings.Join(names, ", "), r.Digest)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", r.Table, r.State, which)
	}
	if len(rows) > 0 {
		fmt.Fprintln(w, "The status page lists the columns that each statement reads.")
	}
}

func partsText(parts []keyreport.Part) string {
	texts := make([]string, len(parts))
	for i, p := range parts {
		texts[i] = p.Value.String()
		if p.Digested {
			texts[i] = "#" + texts[i] + " (a digest)"
		}
		if p.Name != "" {
			texts[i] = p.Name + "=" + texts[i]
		}
	}
	return strings.Join(texts, ", ")
}

func momentText(t time.Time) string {
	if left := time.Until(t); left > 0 {
		return fmt.Sprintf("%s (in %s)", t.Format(time.RFC3339), roughly(left))
	}
	return fmt.Sprintf("%s (%s ago)", t.Format(time.RFC3339), roughly(time.Since(t)))
}

func roughly(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
