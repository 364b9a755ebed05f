//go:build linux && k8s

package k8s

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/soe-router/soe/test/rig"
)

// A worker takes one Pod through its life. Where a kubelet would put up with a
// crash, a failed liveness probe or a stop that overruns, it fails the test.
type worker struct {
	kubelet *kubelet
	pod
	sandbox
	deleted chan int // the grace period, in seconds
	log     rig.Output

	process        atomic.Pointer[os.Process]
	ready, crashed atomic.Bool
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func (w *worker) run(ctx context.Context) (err error) {
	path := pathOf(w.Metadata.Namespace, "pods", w.Metadata.Name)
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w\n%s", path, err, tail(w.log.String()))
		}
	}()
	args, err := w.prepare()
	if err != nil {
		return err
	}
	binding := object{"metadata": object{"name": w.Metadata.Name}, "target": object{"kind": "Node", "name": nodeName}}
	if err := errors.Join(w.kubelet.do(http.MethodPost, path+"/binding", binding, nil), w.plugIn()); err != nil {
		return err
	}
	for again := true; again; {
		if again, err = w.runContainer(ctx, args); err != nil {
			return err
		}
	}
	if err := w.unplug(); err != nil {
		return err
	}
	return w.kubelet.do(http.MethodDelete, path, object{"gracePeriodSeconds": 0, "preconditions": object{"uid": w.Metadata.UID}}, nil)
}

// runContainer returns when the container is to be restarted, or the Pod to be removed.
func (w *worker) runContainer(ctx context.Context, args []string) (again bool, err error) {
	c := w.Spec.Containers[0]
	cmd, err := w.start(ctx, &w.log, &w.log, args...)
	if err != nil {
		return false, err
	}
	w.process.Store(cmd.Process)
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	if err := w.report("Running", c.ReadinessProbe == nil); err != nil {
		return false, err
	}
	var prober sync.WaitGroup
	probing, cancel := context.WithCancel(ctx)
	stopProbing := func() { cancel(); prober.Wait() }
	defer stopProbing()
	prober.Go(func() { w.kubelet.fail(w.probe(probing, c)) })

	select {
	case err := <-exited:
		stopProbing()
		switch {
		case w.crashed.Swap(false):
			return true, nil
		case w.Spec.RestartPolicy != "Never":
			return false, errors.Join(errors.New("the container stopped by itself"), err)
		}
		if err := w.report(map[bool]string{true: "Succeeded", false: "Failed"}[err == nil], false); err != nil {
			return false, err
		}
		select {
		case <-w.deleted:
		case <-ctx.Done():
		}
		return false, ctx.Err()

	case grace := <-w.deleted:
		term := time.AfterFunc(seconds(c.Lifecycle.PreStop.Sleep.Seconds), func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
		kill := time.AfterFunc(seconds(grace), func() { _ = cmd.Process.Kill() })
		err := <-exited
		term.Stop()
		kill.Stop()
		stopProbing()
		if err != nil {
			return false, fmt.Errorf("it did not stop cleanly within its grace period: %w", err)
		}
		return false, w.report("Succeeded", false)
	}
}

// crash kills the container, which is then restarted in the same Pod.
func (w *worker) crash() error {
	w.crashed.Store(true)
	return w.process.Load().Kill()
}

func (w *worker) report(phase string, ready bool) error {
	w.ready.Store(ready)
	status := map[bool]string{true: "True", false: "False"}[ready]
	return w.kubelet.do(http.MethodPatch, pathOf(w.Metadata.Namespace, "pods", w.Metadata.Name)+"/status", object{"status": object{
		"phase": phase, "hostIP": hostIP, "podIP": w.ip, "podIPs": []object{{"ip": w.ip}},
		"conditions": []object{{"type": "Ready", "status": status, "lastTransitionTime": time.Now().UTC().Format(time.RFC3339)}},
	}}, nil)
}

// probe runs the container's probes until ctx ends.
func (w *worker) probe(ctx context.Context, c container) error {
	var dead error
	vital := func(kind string, once bool) func(error) bool {
		return func(err error) bool {
			if err != nil {
				dead = fmt.Errorf("%s would be restarted for its %s probe: %w", w.Metadata.Name, kind, err)
			}
			return err == nil && !once
		}
	}
	if w.watch(ctx, c, c.StartupProbe, vital("startup", true)); dead != nil {
		return dead
	}
	var liveness sync.WaitGroup
	liveness.Go(func() { w.watch(ctx, c, c.LivenessProbe, vital("liveness", false)) })
	var err error
	w.watch(ctx, c, c.ReadinessProbe, func(failure error) bool {
		if ready := failure == nil; ready != w.ready.Load() {
			err = w.report("Running", ready)
		}
		return err == nil
	})
	liveness.Wait()
	return errors.Join(dead, err)
}

// watch tells verdict of each success, and of each failure past the threshold, until it returns false.
func (w *worker) watch(ctx context.Context, c container, p *probe, verdict func(error) bool) {
	if p == nil {
		return
	}
	var url string
	for _, port := range c.Ports {
		if port.Name == p.HTTPGet.Port {
			url = fmt.Sprintf("%s://%s:%d%s", strings.ToLower(p.HTTPGet.Scheme), w.ip, port.ContainerPort, p.HTTPGet.Path)
		}
	}
	// A kubelet checks no certificate.
	client := &http.Client{Timeout: seconds(p.TimeoutSeconds), Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	for failures := 0; ctx.Err() == nil; {
		response, err := client.Get(url)
		if err == nil {
			if response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
				err = errors.New(response.Status)
			}
		}
		if failures++; err == nil {
			failures = 0
		}
		if (err == nil || failures >= p.FailureThreshold) && !verdict(err) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(seconds(p.PeriodSeconds)):
		}
	}
}
