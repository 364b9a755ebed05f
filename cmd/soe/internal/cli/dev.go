package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/cmd/soe/internal/dev"
	"github.com/soe-router/soe/internal/plural"
)

// A devReport is what "soe dev" prints once its cluster is running.
type devReport struct {
	Seeds    []string   `json:"seeds"`
	AdminKey string     `json:"admin_key"`
	App      string     `json:"app"`
	Key      string     `json:"key"`
	Console  string     `json:"console"`
	Dir      string     `json:"dir"`
	Nodes    []dev.Node `json:"nodes"`
	Commands []string   `json:"commands"`
}

func (c *cli) devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a throwaway cluster on this machine",
		Long: `Run a throwaway cluster on loopback, with sample apps, and print a link to its
console and commands to try.
Each node is a process that you can kill, and is restarted if you do. Ctrl-C ends
the cluster and removes its data.`,
		Args: argCount(0, 0),
	}
	options := dev.Options{Logf: func(format string, args ...any) {
		c.notef("%s  "+format, append([]any{time.Now().Format(clockTime)}, args...)...)
	}}
	countVar(cmd.Flags(), &options.Nodes, "nodes", 3, 1, 7, "how many nodes to run")
	durationVar(cmd.Flags(), &options.RestartAfter, "restart-after", 3*time.Second, "how long a killed node stays down")
	cmd.Flags().BoolVar(&options.AnyPorts, "any-ports", false, "leave the default ports alone, even if they are free")
	traffic := cmd.Flags().Bool("traffic", true, "add sample apps that keep calling each other, and a fleet of endpoints")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx := cmd.Context()
		show, erase := c.progress()
		show("Starting %s", plural.Count(options.Nodes, "node"))
		cluster, err := dev.Start(ctx, options)
		erase()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cluster.Close()) }()
		key, err := cluster.AddSamples(ctx)
		if err == nil && *traffic {
			err = cluster.StartTraffic(ctx)
		}
		if err != nil {
			return err
		}
		commands, err := cluster.ShellSetup(key)
		if err != nil {
			return err
		}
		commands = append(commands, "soe status", "soe app list")
		if *traffic {
			commands = append(commands, "soe endpoint list "+dev.FleetApp, "soe call "+dev.FleetSample+" "+dev.FleetService+" 90")
		}
		commands = append(commands, cluster.CurlCommand(key), "soe call "+dev.EchoApp+" "+dev.EchoService+" hello")
		report := devReport{
			Seeds: cluster.Seeds(), AdminKey: cluster.AdminKey, App: dev.DemoApp, Key: key,
			Console: cluster.ConsoleLink(), Dir: cluster.Dir, Nodes: cluster.Nodes(), Commands: commands,
		}
		if err := c.print(report, report.describe); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
	return cmd
}

func (r devReport) describe(t *table) {
	t.row("SOE is running with " + plural.Count(len(r.Nodes), "node") + ".")
	t.row()
	t.row("NODE", "ROLE", "PID", "CLIENTS", "HTTP", "GATEWAY", "LOG")
	leader := r.Nodes[0]
	for _, n := range r.Nodes {
		role := "follower"
		if n.Leader {
			role, leader = "leader", n
		}
		t.row(n.Name, role, n.PID, n.Address, "http://"+n.HTTP, "http://"+n.Gateway, n.Log)
	}
	t.row()
	t.row("Open the console. This link signs you in:")
	t.row()
	t.row("  " + r.Console)
	t.row()
	t.row("Paste this in another terminal:")
	t.row()
	for _, command := range r.Commands {
		t.row("  " + command)
	}
	t.row()
	if len(r.Nodes) >= 3 {
		t.row(`Then kill the leader with "` + dev.KillCommand(leader.PID) + `", call again, and watch here.`)
	}
	t.row("Ctrl-C ends the cluster and removes its data.")
}
