package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/soe-router/soe/client"
)

// readAhead is how much of a body is read before the login and the timeout start. It is
// enough to tell a small body from a large one at the default --max-payload.
const readAhead = 4<<20 + 1

// callOne makes one call, whose BODY, @FILE or - argument and whose answer may have any
// size, and prints the answer. If bounded, --timeout is for the whole call. Otherwise it is
// for each wait, so that a call which moves can take as long as it needs.
func (c *cli) callOne(ctx context.Context, req request, arg string, bounded bool) error {
	body, err := c.openBody(ctx, arg)
	if err != nil {
		return err
	}
	defer body.Close()
	// The timeout starts only after this, since a person may be typing, or a program slow to write.
	head, err := io.ReadAll(io.LimitReader(body, readAhead))
	if err != nil {
		return err
	}
	var whole io.Reader = bytes.NewBuffer(head) // which CallReader does not copy
	if len(head) == readAhead {
		whole = io.MultiReader(whole, body)
	}
	if bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.flags.timeout)
		defer cancel()
		// A pipe that stalls must not hold the call beyond its deadline.
		defer context.AfterFunc(ctx, func() { _ = body.Close() })()
	}
	conn, err := loginWithTimeout(ctx, c, req.flags.connFlags, client.Dial, req.config)
	if err != nil {
		return err
	}
	defer c.logout(conn)

	answer, err := conn.CallReader(ctx, req.app, req.service, whole, req.options...)
	if err == nil {
		defer answer.Close()
		err = printAnswer(c.Stdout, answer)
	}
	return req.flags.hints(req.app, req.service).add(err)
}

// terminalLine is the longest line of a large answer that a terminal gets in one piece.
const terminalLine = 1 << 20

// printAnswer is writePayload for an answer of any size.
func printAnswer(w io.Writer, answer *client.AnswerReader) error {
	if payload, whole := answer.Whole(); whole {
		return writePayload(w, payload)
	}
	if !isTerminal(w) {
		_, err := io.Copy(w, answer)
		return err
	}
	lines := bufio.NewReaderSize(answer, terminalLine)
	for {
		line, readErr := lines.ReadSlice('\n')
		err := writePayload(w, line)
		switch {
		case err != nil || errors.Is(readErr, io.EOF):
			return err
		case readErr != nil && !errors.Is(readErr, bufio.ErrBufferFull):
			return readErr
		}
	}
}
