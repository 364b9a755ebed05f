package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// newRaftLogger sends Raft's lines to the debug level. Raft calls every missed
// heartbeat an error, so this package says once what an operator needs to know.
func newRaftLogger(to *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(raftSink{to.With("library", "raft")})
	return logger
}

// A raftSink is an hclog.SinkAdapter that writes to a slog.Logger.
type raftSink struct{ to *slog.Logger }

func (s raftSink) Accept(_ string, level hclog.Level, message string, args ...any) {
	if !s.to.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	texts := []any{"severity", level.String()}
	for _, arg := range args {
		if format, ok := arg.(hclog.Format); ok && len(format) > 0 {
			arg = fmt.Sprintf(fmt.Sprint(format[0]), format[1:]...)
		}
		texts = append(texts, fmt.Sprint(arg))
	}
	s.to.Debug(message, texts...)
}
