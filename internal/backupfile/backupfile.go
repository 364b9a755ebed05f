// Package backupfile saves a cluster's backup so that the file is whole and
// checked, or else is as it was before.
package backupfile

import (
	"bytes"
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

// Stream writes a backup to w, but only once it has all of it and has checked it.
func Stream(ctx context.Context, source Source, w io.Writer) (Saved, error) {
	var backup bytes.Buffer
	size, err := source(ctx, &backup)
	if err != nil {
		return Saved{}, err
	}
	saved, err := check(bytes.NewReader(backup.Bytes()), size)
	if err == nil {
		_, err = backup.WriteTo(w)
	}
	return saved, err
}

func check(r io.Reader, size int64) (Saved, error) {
	summary, err := cluster.CheckBackup(r)
	if err != nil {
		return Saved{}, fmt.Errorf("the backup failed its check and was not kept: %w", err)
	}
	return Saved{summary, size}, nil
}
