//go:build linux && k8s

package k8s

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/soe-router/soe/test/rig"
)

// resolvConf returns the /etc/resolv.conf of a pod in the namespace.
func resolvConf(namespace string) string {
	return fmt.Sprintf("nameserver %s\nsearch %s.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n", hostIP, namespace)
}

// A nameServer answers as a cluster's DNS does, from the Services and from the
// EndpointSlices that the controller manager keeps.
type nameServer struct {
	// records maps each full name to its IP addresses.
	records atomic.Pointer[map[string][]string]
}

func startDNS(t *testing.T) *nameServer {
	s := &nameServer{}
	s.records.Store(new(map[string][]string))
	socket, err := net.ListenPacket("udp", hostIP+":53")
	rig.Must(t, err)
	goUntilCleanup(t, func() { _ = dns.ActivateAndServe(nil, socket, s) })
	t.Cleanup(func() { socket.Close() })
	return s
}

// refresh rebuilds the records from the API. A headless Service gets one for each ready
// pod.
func (s *nameServer) refresh(p *controlPlane) error {
	services, err := list[service](p, "/api/v1/services")
	endpointSlices, sliceErr := list[endpointSlice](p, "/apis/discovery.k8s.io/v1/endpointslices")
	if err := errors.Join(err, sliceErr); err != nil {
		return err
	}
	records := map[string][]string{publicName + ".": {balancerIP}}
	for _, svc := range services {
		name := svc.Metadata.Name + "." + svc.Metadata.Namespace + ".svc.cluster.local."
		if svc.Spec.ClusterIP != "None" {
			records[name] = []string{svc.Spec.ClusterIP}
			continue
		}
		for _, slice := range endpointSlices {
			if slice.Metadata.Namespace != svc.Metadata.Namespace || slice.Metadata.Labels["kubernetes.io/service-name"] != svc.Metadata.Name {
				continue
			}
			for _, e := range slice.Endpoints {
				if e.Conditions.Ready {
					records[name] = append(records[name], e.Addresses...)
					records[e.Hostname+"."+name] = e.Addresses
				}
			}
		}
	}
	s.records.Store(&records)
	return nil
}

// ServeDNS implements dns.Handler.
func (s *nameServer) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	question := query.Question[0]
	addresses, found := (*s.records.Load())[question.Name]
	if !found {
		reply.Rcode = dns.RcodeNameError
	}
	for _, address := range addresses {
		if question.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, &dns.A{
				Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address),
			})
		}
	}
	_ = w.WriteMsg(reply)
}
