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

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/test/rig"
)

// A podWorker runs one Pod from its creation to its deletion. Where a kubelet would
// tolerate a crash, a failed liveness probe or a stop that takes too long, it fails the
// test.
type podWorker struct {
	kubelet *kubelet
	pod
	sandbox
	deleted chan int // the grace period, in seconds
	log     rig.Output

	process atomic.Pointer[os.Process]
	ready   atomic.Bool
	crashed atomic.Bool // the test has killed the container on purpose
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// run binds the Pod to the host, runs its container until the Pod is deleted, and then
// removes it from the API.
func (w *podWorker) run(ctx context.Context) (err error) {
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
	if err := errors.Join(w.kubelet.do(http.MethodPost, path+"/binding", binding, nil), w.create()); err != nil {
		return err
	}
	for restart := true; restart; {
		restart, err = w.runContainer(ctx, args)
		if err != nil {
			return err
		}
	}
	if err := w.remove(); err != nil {
		return err
	}
	return w.kubelet.do(http.MethodDelete, path, object{"gracePeriodSeconds": 0, "preconditions": object{"uid": w.Metadata.UID}}, nil)
}

// runContainer returns when the container is to be restarted, or the Pod to be removed.
func (w *podWorker) runContainer(ctx context.Context, args []string) (restart bool, err error) {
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
		killedByTest := w.crashed.Swap(false)
		switch {
		case killedByTest:
			return true, nil
		case w.Spec.RestartPolicy != "Never":
			return false, errors.Join(errors.New("the container stopped by itself"), err)
		}
		phase := "Succeeded"
		if err != nil {
			phase = "Failed"
		}
		if err := w.report(phase, false); err != nil {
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
func (w *podWorker) crash() error {
	w.crashed.Store(true)
	return w.process.Load().Kill()
}

// report writes the Pod's status to the API.
func (w *podWorker) report(phase string, ready bool) error {
	w.ready.Store(ready)
	status := "False"
	if ready {
		status = "True"
	}
	return w.kubelet.do(http.MethodPatch, pathOf(w.Metadata.Namespace, "pods", w.Metadata.Name)+"/status", object{"status": object{
		"phase": phase, "hostIP": hostIP, "podIP": w.ip, "podIPs": []object{{"ip": w.ip}},
		"conditions": []object{{"type": "Ready", "status": status, "lastTransitionTime": time.Now().UTC().Format(time.RFC3339)}},
	}}, nil)
}

// probe runs the container's probes until ctx ends.
func (w *podWorker) probe(ctx context.Context, c container) error {
	var probeErr error
	mustPass := func(kind string, once bool) func(error) bool {
		return func(err error) bool {
			if err != nil {
				probeErr = fmt.Errorf("%s would be restarted for its %s probe: %w", w.Metadata.Name, kind, err)
			}
			return err == nil && !once
		}
	}
	w.watch(ctx, c, c.StartupProbe, mustPass("startup", true))
	if probeErr != nil {
		return probeErr
	}
	var liveness sync.WaitGroup
	liveness.Go(func() { w.watch(ctx, c, c.LivenessProbe, mustPass("liveness", false)) })
	var err error
	w.watch(ctx, c, c.ReadinessProbe, func(failure error) bool {
		if ready := failure == nil; ready != w.ready.Load() {
			err = w.report("Running", ready)
		}
		return err == nil
	})
	liveness.Wait()
	return errors.Join(probeErr, err)
}

// watch runs one probe periodically. It calls onResult for each success and for each
// failure past the threshold, until that returns false.
func (w *podWorker) watch(ctx context.Context, c container, p *probe, onResult func(error) bool) {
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
			response.Body.Close()
			if response.StatusCode >= http.StatusBadRequest {
				err = errors.New(response.Status)
			}
		}
		failures++
		if err == nil {
			failures = 0
		}
		if (err == nil || failures >= p.FailureThreshold) && !onResult(err) {
			return
		}
		wait.Sleep(ctx, seconds(p.PeriodSeconds)) // the loop checks ctx
	}
}
