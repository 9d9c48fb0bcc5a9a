package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/proxy"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
)

// Exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	cobra.EnableCaseInsensitive = true
	os.Exit(execute(ctx, rootCommand()))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lamina",
		Short: "Inspect and invalidate lamina caches in Redis",
		Long: `Inspect and invalidate lamina caches in Redis.

Exit codes: 0 done, 1 failed or partial, 2 bad arguments, 130 interrupted.`,
		Example: `  export REDIS_URL=redis://localhost:6379
  lamina explain catalog:gen:entity:product
  lamina audit
  lamina invalidate --service catalog scope tenant=42`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(explainCommand(), invalidateCommand(), auditCommand(), evictCommand(), proxy.Command())
	// Cobra takes the word after an unknown flag for its value, and so would lose "lamina --json audit".
	root.Flags().Bool("json", false, "")
	root.Flag("json").Hidden = true
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	refuseTyposInBuiltins(root)
	return root
}

// refuseTyposInBuiltins changes cobra's own commands, which answer a typo with help and exit code 0.
func refuseTyposInBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, err := root.Find(args)
				return cmp.Or(err, cobra.NoArgs(topic, rest))
			}
		case "completion":
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return usage.Errorf("name a shell: bash, zsh, fish or powershell")
			}
		}
	}
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// urlCredentials matches the password of a URL that was typed in the wrong place, and so is quoted
// in an error.
var urlCredentials = regexp.MustCompile(`(://).*(@)|((?i:password)=)[^&\s"]*`)

// execute runs root, reports its error on one line, and returns the exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	started := false // cobra has accepted the command, its flags and its arguments
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	line := strings.Join(strings.Fields(err.Error()), " ")
	code := exitFailed
	if _, misused := errors.AsType[usage.Error](err); misused || !started {
		line += " (see " + cmd.CommandPath() + " --help)"
		code = exitUsage
	} else if ctx.Err() != nil {
		line = strings.ReplaceAll(line, context.Canceled.Error(), "interrupted")
		code = exitInterrupted
	}
	line = strings.ReplaceAll(line, context.DeadlineExceeded.Error(), "no answer within --timeout")
	root.PrintErrln("lamina:", display.Escape(urlCredentials.ReplaceAllString(line, "$1$3***$2")))
	return code
}
