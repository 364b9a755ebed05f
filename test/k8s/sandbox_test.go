//go:build linux && k8s

package k8s

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// entrypoint is that of the Dockerfile.
const entrypoint = "/usr/local/bin/soe"

// A sandbox stands in for a container of the image: a root folder that holds
// nothing but the binary and its mounts, in a network namespace.
type sandbox struct {
	netns
	hostname, resolver string
	user               syscall.Credential
	readOnly           bool
	env                []string
	mounts             []mount
}

// A mount binds the host's folder from to the path to in a sandbox.
type mount struct {
	from, to string
	readOnly bool
}

// start runs soe with the arguments, and kills it when ctx ends.
func (s *sandbox) start(ctx context.Context, stdout, stderr io.Writer, args ...string) (*exec.Cmd, error) {
	root, err := os.MkdirTemp("", "root-")
	if err != nil {
		return nil, err
	}
	err = errors.Join(os.Chmod(root, 0o755),
		os.MkdirAll(root+filepath.Dir(entrypoint), 0o755), os.Link(filepath.Join(os.Getenv(workVariable), "soe"), root+entrypoint),
		os.Mkdir(root+"/etc", 0o755), os.WriteFile(root+"/etc/resolv.conf", []byte(s.resolver), 0o644),
		os.WriteFile(root+"/etc/hosts", fmt.Appendf(nil, "127.0.0.1 localhost\n%s %s\n", s.ip, s.hostname), 0o644))
	for _, m := range s.mounts {
		err = errors.Join(err, os.MkdirAll(root+m.to, 0o755))
	}
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, entrypoint, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", append([]string{"PATH=/usr/local/bin"}, s.env...), stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &s.user}
	return cmd, s.do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWUTS); err != nil {
			return err
		}
		err := unix.Sethostname([]byte(s.hostname))
		for _, m := range append([]mount{{root, "", s.readOnly}}, s.mounts...) {
			err = errors.Join(err, unix.Mount(m.from, root+m.to, "", unix.MS_BIND, ""))
			if m.readOnly {
				err = errors.Join(err, unix.Mount("", root+m.to, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
			}
		}
		if err != nil {
			return err
		}
		return cmd.Start()
	})
}
