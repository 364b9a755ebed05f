// Command soe runs a node of the router, and calls, serves and administers a
// cluster. "soe help" lists its commands.
package main

import (
	"os"

	"github.com/soe-router/soe/cmd/soe/internal/cli"
)

// version is set by the linker in a release.
var version string

func main() { os.Exit(cli.Main(version)) }
