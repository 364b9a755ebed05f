package cli

import (
	"log/slog"
	"os"
	"runtime"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/server"
)

// checkServer does the work of "soe server --check".
func (c *cli) checkServer(flags *pflag.FlagSet, cfg server.Config) error {
	if err := server.Check(cfg); err != nil {
		return startError(err)
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if hasAnnotation(f, annotationSecret) {
			warnIfPublic(flags.Lookup(f.Name+"-file"), cfg.Logger)
		}
	})
	warnIfPublic(flags.Lookup("tls-key"), cfg.Logger)
	return c.printDone(map[string]any{"ok": true, "name": cfg.Name}, "The configuration of %s is valid.", cfg.Name)
}

// warnIfPublic warns if a flag names a file that every user may read.
func warnIfPublic(f *pflag.Flag, log *slog.Logger) {
	const othersMayRead = 0o004
	info, err := os.Stat(f.Value.String())
	// Windows has no such permission bits, and Go reports them all as set.
	if err == nil && info.Mode().IsRegular() && info.Mode()&othersMayRead != 0 && runtime.GOOS != "windows" {
		log.Warn("the permissions of a key's file let every user read it", "flag", "--"+f.Name, "file", f.Value.String())
	}
}
