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

	"github.com/soe-router/soe/test/certs"
	"github.com/soe-router/soe/test/rig"
)

const kubeletPort = 10250

// A kubelet takes every Pod for the one host, and gives each a worker and an IP
// that no Pod has had before.
type kubelet struct {
	*plane
	t       *testing.T
	dns     *nameServer
	claims  string
	rules   []string
	running sync.WaitGroup
	// working ends with the first failure, so that no command waits for a Pod in vain.
	working context.Context
	giveUp  context.CancelFunc

	mu      sync.Mutex
	workers []*worker // oldest first, with those that have ended
}

func startKubelet(t *testing.T, p *plane) *kubelet {
	k := &kubelet{plane: p, t: t, dns: startDNS(t), claims: t.TempDir()}
	k.working, k.giveUp = context.WithCancel(t.Context())
	k.serveLogs()
	background(t, func() {
		defer k.running.Wait()
		for {
			select {
			case <-t.Context().Done():
				return
			case <-time.After(250 * time.Millisecond):
			}
			if err := errors.Join(k.sync(), k.dns.refresh(p)); err != nil {
				k.fail(err)
				return
			}
		}
	})
	return k
}

// fail passes over what goes wrong because the test is ending.
func (k *kubelet) fail(err error) {
	if err != nil && k.t.Context().Err() == nil {
		k.t.Errorf("kubelet: %v", err)
		k.giveUp()
	}
}

func (k *kubelet) sync() error {
	pods, err := list[pod](k.plane, "/api/v1/pods")
	policies, policyErr := list[networkPolicy](k.plane, "/apis/networking.k8s.io/v1/networkpolicies")
	if err := errors.Join(err, policyErr); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var live, fresh []*worker
	for _, p := range pods {
		i := slices.IndexFunc(k.workers, func(w *worker) bool { return w.Metadata.UID == p.Metadata.UID })
		if i < 0 {
			i = len(k.workers)
			k.workers = append(k.workers, &worker{
				kubelet: k, pod: p, deleted: make(chan int, 1),
				sandbox: sandbox{guest: guest{fmt.Sprint("pod", i), fmt.Sprintf("10.244.%d.%d", i/250, i%250+1)}},
			})
			fresh = append(fresh, k.workers[i])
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
		k.rules, err = rules, feed(rules, "nft", "--file", "-")
	}
	for _, w := range fresh {
		k.running.Go(func() { k.fail(w.run(k.t.Context())) })
	}
	return err
}

// workersOf returns the workers of all Pods that the namespace has had, oldest first.
func (k *kubelet) workersOf(namespace string) []*worker {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(k.workers), func(w *worker) bool { return w.Metadata.Namespace != namespace })
}

// latest returns the worker of the newest Pod with the name, or nil.
func (k *kubelet) latest(namespace, name string) *worker {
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
	background(k.t, func() { _ = server.Serve(listener) })
	k.t.Cleanup(func() { server.Close() })
}
