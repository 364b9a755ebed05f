// Package cli is the soe command: its flags, its output and its exit codes. The work of
// each command is done by the packages that it calls.
//
// To add a command, write a method that returns it, in a file named after it, and list
// it in [cli.root]. Each flag that it declares is also read from the environment and
// from the settings file. An admin command needs only its body: see [cli.asAdmin].
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/cmd/soe/internal/yamlfile"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/plural"
)

// Env is what a command sees of its process. The writers must be safe for concurrent use.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// Version is the release, or empty in a build from source.
	Version string
	// ForceStop, if set, ends when the user will no longer wait for a graceful stop.
	ForceStop context.Context
}

// A cli is the state of one run of the command line.
type cli struct {
	Env
	settingsFile string // --config
	output       string // --output
	// settings are the top-level keys of the settings file.
	settings map[string]yamlfile.Value
	// accepted is set once the command line and the settings have been parsed. Any error
	// before that is a usage error.
	accepted bool
}

// Main runs the process's command line and returns its exit code. The first SIGINT or
// SIGTERM asks the command to stop gracefully, and the second forces it to.
func Main(version string) int {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	forceStop, force := context.WithCancel(context.Background())
	defer force()
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		force()
		// A command that is stuck must not outlast the second signal for long.
		time.Sleep(time.Second)
		os.Exit(exitFailed)
	}()
	return Run(ctx, os.Args[1:], Env{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv,
		Version: version, ForceStop: forceStop,
	})
}

// Run runs one command line until it is done or ctx ends, and returns its exit code.
func Run(ctx context.Context, args []string, env Env) int {
	if env.ForceStop == nil {
		env.ForceStop = context.Background()
	}
	c := &cli{Env: env}
	root := c.root()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if cmd == root {
		err = errors.New(excerpt.Message(err)) // Cobra repeats an unknown command in full.
	}
	return c.report(cmd, err)
}

// root builds the tree of commands.
func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "soe",
		Short: "A highly available router for calls between apps",
		Long: `SOE is a highly available router. Providers and consumers dial out to it and
call each other by app name. To try it, run "soe dev".

Each flag --foo-bar can also be set by SOE_FOO_BAR, or by foo-bar in the --config
file. A flag beats the environment, which beats the file.`,
		Version:       buildOf(c.Version).Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := c.applySettings(cmd)
			c.accepted = err == nil
			return err
		},
	}
	root.SetOut(c.Stdout)
	root.SetErr(c.Stderr)
	root.SetFlagErrorFunc(flagError)
	root.PersistentFlags().StringVar(&c.settingsFile, "config", "", "YAML `file` of settings, named like the flags")
	choiceVar(root, &c.output, "output", "o", "format of the output", "table", "json")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Run a cluster",
		c.devCommand(),
		c.serverCommand(),
	)
	section("Call and serve",
		c.callCommand(),
		c.sendCommand(),
		c.provideCommand(),
		c.forwardCommand(),
		c.dispatchCommand(),
		c.benchCommand(),
	)
	section("Manage",
		c.statusCommand(),
		c.appCommand(),
		c.endpointCommand(),
		c.sessionCommand(),
		c.mailboxCommand(),
		c.banCommand(),
		c.callsCommand(),
		c.eventsCommand(),
		c.auditCommand(),
	)
	section("Maintain",
		c.verifyCommand(),
		c.nodeCommand(),
		c.backupCommand(),
		c.restoreCommand(),
		c.recoverCommand(),
	)
	root.AddCommand(c.keygenCommand(), c.versionCommand())

	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			requireSubcommand(cmd)
		}
	}
	return root
}

// requireSubcommand makes "soe app lst" an error. Cobra would print help and succeed.
func requireSubcommand(group *cobra.Command) {
	group.Args = cobra.ArbitraryArgs
	group.RunE = func(_ *cobra.Command, args []string) error {
		var names []string
		for _, sub := range group.Commands() {
			names = append(names, sub.Name())
		}
		if len(args) > 0 {
			return usagef("%q has no command %s; it has %s", group.CommandPath(), excerpt.Quote(args[0]), strings.Join(names, ", "))
		}
		return usagef("%q needs one of these commands: %s", group.CommandPath(), strings.Join(names, ", "))
	}
}

// argCount accepts from low to high arguments. Its error does not repeat them, since a
// stray one may be a key.
func argCount(low, high int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < low || len(args) > high {
			return fmt.Errorf("got %s, but the usage is: %s", plural.Count(len(args), "argument"), cmd.UseLine())
		}
		return nil
	}
}

// shutdownContext returns the context for the work that a command still does after it
// was asked to stop. It ends after limit, or at a second signal.
func (c *cli) shutdownContext(limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.ForceStop, limit)
}
