package tunnel

import (
	"context"
	"io"
	"syscall"
	"time"

	"github.com/soe-router/soe/client"
)

// Stdio relays a stream to a process's standard input and output until both directions
// have ended, one fails or ctx ends, and closes the stream. If interactive is set, the end
// of the stream's bytes is enough, since a person would not think of ending the input.
//
// A read of in cannot be interrupted, so one may still be waiting when Stdio returns.
func Stdio(ctx context.Context, s *client.Stream, in io.Reader, out io.Writer, interactive bool) error {
	stopSending := make(chan struct{})
	if interactive {
		close(stopSending)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return relay{stream: s, local: stdio{in, out, cancel}, linger: lingerTimeout, stopSending: stopSending}.run(ctx)
}

// stdio is standard input and output as a localConn. A pipe has no reset, so only the
// process's exit code tells of a failure.
type stdio struct {
	io.Reader
	out  io.Writer
	stop context.CancelCauseFunc // ends the relay
}

// Write ends the relay if it fails, since the input would not fail with it as a socket's does.
func (s stdio) Write(p []byte) (int, error) {
	n, err := s.out.Write(p)
	if err != nil {
		s.stop(err)
	}
	return n, err
}

// CloseWrite closes the output. If that is a socket, the input may be the same one and
// would keep it open, so it is half-closed first.
func (s stdio) CloseWrite() error {
	if file, ok := s.out.(syscall.Conn); ok {
		shutdownWrite(file)
	}
	if closer, ok := s.out.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (stdio) flush(context.Context, time.Duration) {}
func (stdio) close(bool)                           {}
