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
	Bytes int64
}

// Save writes a backup beside path, reads it back, and only then gives it that name.
func Save(ctx context.Context, source Source, path string) (saved Saved, err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A rename would replace a device such as /dev/stdout.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return saved, fmt.Errorf("%s is not a regular file; name one, or - for standard output", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".soe-backup-*")
	if e, ok := errors.AsType[*os.PathError](err); ok {
		return saved, fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), e.Err)
	} else if err != nil {
		return saved, err
	}
	defer os.Remove(f.Name())
	defer f.Close()

	size, err := source(ctx, f)
	if err != nil {
		return saved, err
	}
	if saved, err = check(io.NewSectionReader(f, 0, size), size); err != nil {
		return saved, err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return saved, err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return saved, err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		defer dir.Close()
		_ = dir.Sync() // not every system can sync a folder
	}
	return saved, nil
}

// holdBack is how much of a streamed backup waits for the check. Mailboxes can
// make one larger than memory.
const holdBack = 16 << 20

// Stream writes a backup to w and checks it on the way. If it fails, w has had
// nothing, or for a large backup a part without its end, which no one can restore.
func Stream(ctx context.Context, source Source, w io.Writer) (Saved, error) {
	in, out := io.Pipe()
	var size int64
	failed := make(chan error, 1)
	go func() {
		var err error
		size, err = source(ctx, out)
		out.Close()
		failed <- err
	}()
	held := &delayed{to: w}
	saved, err := check(io.TeeReader(in, held), 0)
	in.Close()
	cause := <-failed
	if errors.Is(cause, io.ErrClosedPipe) {
		cause = nil // the check stopped reading, and says why
	}
	if err = cmp.Or(held.err, cause, err); err != nil {
		return Saved{}, err
	}
	saved.Bytes = size
	_, err = held.WriteTo(w)
	return saved, err
}

// A delayed passes on all but the last holdBack bytes.
type delayed struct {
	bytes.Buffer
	to  io.Writer
	err error
}

func (d *delayed) Write(p []byte) (int, error) {
	d.Buffer.Write(p)
	if extra := d.Len() - holdBack; extra > 1<<20 {
		_, d.err = d.to.Write(d.Next(extra))
	}
	return len(p), d.err
}

func check(r io.Reader, size int64) (Saved, error) {
	summary, err := cluster.CheckBackup(r)
	if err != nil {
		return Saved{}, fmt.Errorf("the backup failed its check and was not kept: %w", err)
	}
	return Saved{summary, size}, nil
}
