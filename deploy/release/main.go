// Command release builds an archive of soe for each platform, and their checksums.
// The same sources, version and Go release give the same bytes. Run it from the
// top of the repository, as "make release" does.
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// modTime is the time of every file, so that the day of the build changes nothing.
var modTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// A file is an entry of an archive.
type file struct {
	name string
	mode fs.FileMode
	data []byte
}

func main() {
	version := flag.String("version", "", "the version, for the names and for \"soe version\"")
	platforms := flag.String("platforms", "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64", "what to build for")
	out := flag.String("out", "dist", "the folder for the archives")
	flag.Parse()
	log.SetFlags(0)
	if err := release(*version, strings.Fields(*platforms), *out); err != nil {
		log.Fatal("release: ", err)
	}
}

// release writes an archive for each platform, and SHA256SUMS, to the folder out.
func release(version string, platforms []string, out string) error {
	if !regexp.MustCompile(`^[\w.+-]+$`).MatchString(version) {
		return fmt.Errorf("%q is not a version; try VERSION=v1.2.3", version)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range platforms {
		name, archive, err := pack(version, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := os.WriteFile(filepath.Join(out, name), archive, 0o644); err != nil {
			return err
		}
		fmt.Fprintf(io.MultiWriter(&sums, os.Stdout), "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums.Bytes(), 0o644)
}

// pack returns the file name and the contents of the archive for one platform.
func pack(version, platform string) (name string, archive []byte, err error) {
	system, arch, ok := strings.Cut(platform, "/")
	if !ok {
		return "", nil, errors.New("a platform is like linux/amd64")
	}
	program, suffix, write := "soe", ".tar.gz", writeTar
	if system == "windows" {
		program, suffix, write = "soe.exe", ".zip", writeZip
	}
	binary, err := build(version, system, arch)
	if err != nil {
		return "", nil, err
	}
	folder := fmt.Sprintf("soe_%s_%s_%s", version, system, arch)
	files := []file{{folder + "/" + program, 0o755, binary}}
	texts := []string{"LICENSE", "README.md"}
	if system == "linux" {
		texts = append(texts, "deploy/systemd/soe.service", "deploy/systemd/soe.yaml")
	}
	for _, text := range texts {
		data, err := os.ReadFile(text)
		if err != nil {
			return "", nil, err
		}
		files = append(files, file{folder + "/" + filepath.Base(text), 0o644, data})
	}
	var packed bytes.Buffer
	err = write(&packed, files)
	return folder + suffix, packed.Bytes(), err
}

// build returns the binary of soe. Its flags keep paths and the state of the
// checkout out of it, so that the build is reproducible.
func build(version, system, arch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "soe-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "soe")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -X main.version="+version, "-o", binary, "./cmd/soe")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("go build: %w", err)
	}
	return os.ReadFile(binary)
}

func writeTar(w io.Writer, files []file) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: f.name, Mode: int64(f.mode), Size: int64(len(f.data)), ModTime: modTime}); err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}

func writeZip(w io.Writer, files []file) error {
	archive := zip.NewWriter(w)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.name, Method: zip.Deflate, Modified: modTime}
		header.SetMode(f.mode)
		entry, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
