// Package usage marks the errors that are mistakes in the command line, which have their own exit code.
package usage

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
)

// An Error is a mistake in the command line.
type Error struct{ error }

// Wrap returns err as an Error.
func Wrap(err error) error { return Error{err} }

// Errorf returns a new Error.
func Errorf(format string, args ...any) error { return Error{fmt.Errorf(format, args...)} }

// Args accepts from least to most arguments, or any more if most is negative.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			got := display.Count(int64(len(args)), "argument")
			return Errorf("got %s; the form is: %s %s", got, cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}
