package cli

import (
	"log/slog"

	"github.com/spf13/cobra"
)

// logFlags declares the flags of a command that logs. It returns a function that builds
// the logger, to be called once the flags are parsed. replaceAttr may be nil.
func (c *cli) logFlags(cmd *cobra.Command, replaceAttr func([]string, slog.Attr) slog.Attr) func() *slog.Logger {
	var level, format string
	choiceVar(cmd, &level, "log-level", "", "the least that is logged", "info", "debug", "warn", "error")
	choiceVar(cmd, &format, "log-format", "", "format of the log", "text", "json")
	return func() *slog.Logger {
		levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
		options := &slog.HandlerOptions{Level: levels[level], ReplaceAttr: replaceAttr}
		if format == "json" {
			return slog.New(slog.NewJSONHandler(c.Stderr, options))
		}
		return slog.New(slog.NewTextHandler(c.Stderr, options))
	}
}
