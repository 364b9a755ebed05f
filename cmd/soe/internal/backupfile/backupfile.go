// Package backupfile saves a cluster's backup so that the file is whole and
// checked, or else is as it was before.
package backupfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/cluster"
)

// A Source writes a backup, as an admin client's Backup does.
type Source func(context.Context, io.Writer) (int64, error)

// Saved describes a backup that has passed its check.
type Saved struct {
	cluster.Summary
	// Bytes is the size of the backup.
	Bytes int64
}

// Save writes a backup beside path, reads it back, and only then gives it that name.
func Save(ctx context.Context, source Source, path string) (Saved, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A rename would replace a device such as /dev/stdout.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Saved{}, fmt.Errorf("%s is not a regular file; name one, or - for standard output", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".soe-backup-*")
	if e, ok := errors.AsType[*os.PathError](err); ok {
		return Saved{}, fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), e.Err)
	} else if err != nil {
		return Saved{}, err
	}
	defer os.Remove(f.Name())
	defer f.Close()

	size, err := source(ctx, f)
	if err != nil {
		return Saved{}, err
	}
	summary, err := check(io.NewSectionReader(f, 0, size))
	if err != nil {
		return Saved{}, err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return Saved{}, err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return Saved{}, err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		defer dir.Close()
		_ = dir.Sync() // Not every system can sync a folder.
	}
	return Saved{Summary: summary, Bytes: size}, nil
}

const (
	// holdBack is how much of a streamed backup waits for the check. The whole
	// cannot wait, because mailboxes can make it larger than memory.
	holdBack = 16 << 20
	// writeChunk is the least that is passed on at a time.
	writeChunk = 1 << 20
)

// Stream writes a backup to w and checks it on the way. If it fails, w has had
// nothing, or for a large backup a part without its end, which no one can restore.
func Stream(ctx context.Context, source Source, w io.Writer) (Saved, error) {
	in, out := io.Pipe()
	var size int64
	sourceDone := make(chan error, 1)
	go func() {
		var err error
		size, err = source(ctx, out)
		out.Close()
		sourceDone <- err
	}()
	held := &holdBackWriter{to: w}
	summary, checkErr := check(io.TeeReader(in, held))
	in.Close()
	sourceErr := <-sourceDone
	if errors.Is(sourceErr, io.ErrClosedPipe) {
		sourceErr = nil // The check stopped reading, and its own error says why.
	}
	// A failure of the writer or the source makes the check fail too, so those come first.
	if err := cmp.Or(held.err, sourceErr, checkErr); err != nil {
		return Saved{}, err
	}
	_, err := held.WriteTo(w)
	return Saved{Summary: summary, Bytes: size}, err
}

// A holdBackWriter passes on all but the last holdBack bytes.
type holdBackWriter struct {
	bytes.Buffer
	to  io.Writer
	err error // of the last write that was passed on
}

func (d *holdBackWriter) Write(p []byte) (int, error) {
	d.Buffer.Write(p)
	if extra := d.Len() - holdBack; extra > writeChunk {
		_, d.err = d.to.Write(d.Next(extra))
	}
	return len(p), d.err
}

func check(r io.Reader) (cluster.Summary, error) {
	summary, err := cluster.CheckBackup(r)
	if err != nil {
		return cluster.Summary{}, fmt.Errorf("the backup failed its check and was not kept: %w", err)
	}
	return summary, nil
}
