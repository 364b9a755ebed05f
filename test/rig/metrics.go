//go:build linux

package rig

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
)

// Metric returns the value of one series, whose name includes any labels.
func (n *Node) Metric(name string) float64 {
	t, scheme := n.c.t, "http://"
	t.Helper()
	if n.c.TLS != nil {
		scheme = "https://"
	}
	client := http.Client{Timeout: Timeout, Transport: &http.Transport{DialContext: n.c.Dial, TLSClientConfig: n.c.TLS, DisableKeepAlives: true}}
	response, err := client.Get(scheme + n.HTTPAddress() + "/metrics")
	Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	m := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.*)$`).FindSubmatch(body)
	if m == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(string(m[1]), 64)
	Must(t, err)
	return value
}
