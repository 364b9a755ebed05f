package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/soe-router/soe/internal/wire"
)

// A build is the output of "soe version".
type build struct {
	Version  string `json:"version"`
	Protocol int    `json:"protocol"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// buildOf describes this program. Without a release, its version is what the Go
// tools recorded.
func buildOf(release string) build {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		release = cmp.Or(release, info.Main.Version)
	}
	return build{cmp.Or(release, "devel"), wire.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (c *cli) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			b := buildOf(c.Version)
			return c.print(b, func(t *table) {
				t.row(fmt.Sprintf("soe %s (protocol %d, %s, %s)", b.Version, b.Protocol, b.Go, b.Platform))
			})
		},
	}
}
