//go:build linux

package rig

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
)

// get returns a page of the HTTP port, as an admin sees it.
func (n *Node) get(path string) []byte {
	t, scheme := n.c.t, "http://"
	t.Helper()
	if n.c.TLS != nil {
		scheme = "https://"
	}
	request, err := http.NewRequest(http.MethodGet, scheme+n.HTTPAddress()+path, nil)
	Must(t, err)
	request.Header.Set("Authorization", "Bearer "+n.c.AdminKey)
	client := http.Client{Timeout: Timeout, Transport: &http.Transport{DialContext: n.c.Dial, TLSClientConfig: n.c.TLS, DisableKeepAlives: true}}
	response, err := client.Do(request)
	Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s of %s is %s", path, n.Name, response.Status)
	}
	return body
}

// CollectGarbage leaves only what is live in the node's heap.
func (n *Node) CollectGarbage() {
	n.c.t.Helper()
	for range 2 { // the first only marks pooled buffers as old
		n.get("/debug/pprof/heap?gc=1")
	}
}

// Metric returns the value of one series, whose name includes any labels.
func (n *Node) Metric(name string) float64 {
	t, body := n.c.t, n.get("/metrics")
	t.Helper()
	m := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.*)$`).FindSubmatch(body)
	if m == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(string(m[1]), 64)
	Must(t, err)
	return value
}
