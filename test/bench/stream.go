package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"

	"github.com/soe-router/soe/client"
)

// These are the services of a provider that take streams.
const (
	sinkService   = "sink"  // reads to the end, and answers with a checksum
	holdService   = "hold"  // neither reads nor writes
	floodService  = "flood" // writes without end, and never reads
	bulkBlockSize = 256 << 10
)

// A stream is a connection whose writing side can be closed alone.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A streamer is a caller that can open streams.
type streamer interface {
	open(service string) (stream, error)
}

func (c soeCaller) open(service string) (stream, error) {
	return c.OpenStream(context.Background(), providerApp, service)
}

// open returns the caller's own connection, whose far end the shape has chosen.
func (c serialRelayCaller) open(string) (stream, error) { return c.conn.(*net.TCPConn), nil }

// handleStreams adds the services that take streams.
func handleStreams(mux *client.Mux) {
	mux.HandleStream(sinkService, func(_ context.Context, s *client.Stream) error { return sink(s) })
	mux.HandleStream(floodService, func(_ context.Context, s *client.Stream) error { return flood(s) })
	mux.HandleStream(holdService, func(ctx context.Context, _ *client.Stream) error {
		<-ctx.Done()
		return nil
	})
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sink(nc net.Conn) error {
	sum := crc32.New(castagnoli)
	// The wrapper keeps io.CopyBuffer from choosing a buffer of its own.
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{nc}, make([]byte, bulkBlockSize)); err != nil {
		return err
	}
	_, err := nc.Write(sum.Sum(nil))
	return err
}

// zeros is shared by all floods, so that their memory is that of the streams alone.
var zeros [32 << 10]byte

func flood(w io.Writer) error {
	for {
		if _, err := w.Write(zeros[:]); err != nil {
			return err
		}
	}
}

// An upload writes blocks to a sink.
type upload struct {
	stream stream
	block  []byte
	sum    uint32
}

func startUpload(c caller) (*upload, error) {
	s, err := c.(streamer).open(sinkService)
	u := &upload{stream: s, block: make([]byte, bulkBlockSize)}
	rand.Read(u.block)
	return u, err
}

func (u *upload) writeBlock() error {
	u.block[0]++
	u.sum = crc32.Update(u.sum, castagnoli, u.block)
	_, err := u.stream.Write(u.block)
	return err
}

// finish ends the upload, and fails unless the sink has had the same bytes.
func (u *upload) finish() error {
	if err := u.stream.CloseWrite(); err != nil {
		return err
	}
	answer, err := io.ReadAll(u.stream)
	if err == nil && !bytes.Equal(answer, binary.BigEndian.AppendUint32(nil, u.sum)) {
		err = errors.New("the sink's checksum differs from the upload's")
	}
	return err
}

// openStreams opens n streams on one connection, and passes each to use.
func openStreams(c caller, service string, n int, use func(stream)) error {
	for range n {
		s, err := c.(streamer).open(service)
		if err != nil {
			return err
		}
		use(s)
	}
	return nil
}
