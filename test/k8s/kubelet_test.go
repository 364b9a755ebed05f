//go:build linux && k8s

package k8s

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

const kubeletPort = 10250

// A kubelet emulates the real one on a single host. It schedules every Pod there, and
// gives each a podWorker and an IP that no Pod has had before.
type kubelet struct {
	*controlPlane
	t       *testing.T
	dns     *nameServer
	claims  string   // the folder that holds the persistent volumes
	rules   []string // the firewall rules in force
	running sync.WaitGroup
	// healthy ends with the first failure, so that no command waits for a Pod in vain.
	healthy context.Context
	abort   context.CancelFunc

	mu      sync.Mutex   // guards workers
	workers []*podWorker // oldest first, with those that have ended
}

// startKubelet polls the API for Pods and Services until the test ends.
func startKubelet(t *testing.T, p *controlPlane) *kubelet {
	k := &kubelet{controlPlane: p, t: t, dns: startDNS(t), claims: t.TempDir()}
	k.healthy, k.abort = context.WithCancel(t.Context())
	k.serveLogs()
	goUntilCleanup(t, func() {
		defer k.running.Wait()
		for {
			if !wait.Sleep(t.Context(), 250*time.Millisecond) {
				return
			}
			if err := errors.Join(k.sync(), k.dns.refresh(p)); err != nil {
				k.fail(err)
				return
			}
		}
	})
	return k
}

// fail fails the test with err, unless err is nil or the test is already ending.
func (k *kubelet) fail(err error) {
	if err != nil && k.t.Context().Err() == nil {
		k.t.Errorf("kubelet: %v", err)
		k.abort()
	}
}

// sync starts a worker for each new Pod, tells workers of deletions, and updates the
// firewall. The rules come first, so that no Pod runs unprotected.
func (k *kubelet) sync() error {
	pods, err := list[pod](k.controlPlane, "/api/v1/pods")
	policies, policyErr := list[networkPolicy](k.controlPlane, "/apis/networking.k8s.io/v1/networkpolicies")
	if err := errors.Join(err, policyErr); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var live, added []*podWorker
	for _, p := range pods {
		i := slices.IndexFunc(k.workers, func(w *podWorker) bool { return w.Metadata.UID == p.Metadata.UID })
		if i < 0 {
			i = len(k.workers)
			k.workers = append(k.workers, &podWorker{
				kubelet: k, pod: p, deleted: make(chan int, 1),
				sandbox: sandbox{netns: netns{fmt.Sprint("pod", i), fmt.Sprintf("10.244.%d.%d", i/250, i%250+1)}},
			})
			added = append(added, k.workers[i])
		}
		live = append(live, k.workers[i])
		if p.Metadata.DeletionTimestamp != "" {
			select {
			case k.workers[i].deleted <- p.Metadata.DeletionGracePeriodSeconds:
			default:
			}
		}
	}
	if rules := firewall(policies, live); !slices.Equal(rules, k.rules) {
		k.rules = rules
		err = runWithInput(rules, "nft", "--file", "-")
	}
	for _, w := range added {
		k.running.Go(func() { k.fail(w.run(k.t.Context())) })
	}
	return err
}

// workersOf returns the workers of all Pods that the namespace has had, oldest first.
func (k *kubelet) workersOf(namespace string) []*podWorker {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.workers), func(w *podWorker) bool { return w.Metadata.Namespace != namespace })
}

// latest returns the podWorker of the newest Pod with the name, or nil.
func (k *kubelet) latest(namespace, name string) *podWorker {
	for _, w := range slices.Backward(k.workersOf(namespace)) {
		if w.Metadata.Name == name {
			return w
		}
	}
	return nil
}

// serveLogs answers what the API server asks for "kubectl logs".
func (k *kubelet) serveLogs() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		if pod := k.latest(r.PathValue("namespace"), r.PathValue("pod")); pod != nil {
			_, _ = io.WriteString(w, pod.log.String())
		} else {
			http.NotFound(w, r)
		}
	})
	pair := certs.NewAuthority().Issue(hostIP)
	cert, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	rig.Must(k.t, err)
	listener, err := tls.Listen("tcp", fmt.Sprint(hostIP, ":", kubeletPort), &tls.Config{Certificates: []tls.Certificate{cert}})
	rig.Must(k.t, err)
	server := &http.Server{Handler: mux}
	goUntilCleanup(k.t, func() { _ = server.Serve(listener) })
	k.t.Cleanup(func() { server.Close() })
}
