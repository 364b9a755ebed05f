//go:build linux && k8s

// Package k8s applies the manifests in deploy/k8s to a real API server,
// controller manager and kube-proxy, and emulates the kubelet, the cluster's DNS and
// its network plugin. "make k8s" runs it, as root.
//
// It all runs in network, mount and process namespaces of its own. They have no
// link to the host, and they end with the test.
package k8s

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// workVariable names the folder with the binary, and marks the isolated process.
const workVariable = "K8S_TEST_FOLDER"

// TestMain runs twice: outside, to build soe and create the namespaces, and again as
// process 1 inside them, to run the tests.
func TestMain(m *testing.M) {
	if os.Getenv(workVariable) != "" && os.Getpid() == 1 {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(1)
		}()
		os.Exit(m.Run())
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runIsolated runs this program again in new network, mount and process namespaces.
func runIsolated() error {
	for _, tool := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kubectl", "ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf(`%w; ".ci/run k8s" installs it`, err)
		}
	}
	dir, err := os.MkdirTemp("", "soe-k8s-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(dir, "soe"), "../../cmd/soe")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building soe: %w\n%s", err, out)
	}
	self := exec.Command("/proc/self/exe", os.Args[1:]...)
	self.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir, workVariable + "=" + dir}
	self.Stdout, self.Stderr = os.Stdout, os.Stderr
	self.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS,
	}
	// The child exits when this pipe closes, so it does not outlive a killed parent.
	if _, err := self.StdinPipe(); err != nil {
		return err
	}
	if err := self.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces, which needs root: %w", err)
	}
	return self.Wait()
}
