// Package monitoring checks that the alert rules and the dashboard use only the
// metrics and labels that a node serves.
package monitoring

import (
	"context"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
	"github.com/soe-router/soe/test/certs"
)

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	served := scrape(t)
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text, err := os.ReadFile(file)
		must(t, err)
		var document any
		must(t, yaml.Unmarshal(text, &document))
		all := expressions(document)
		if len(all) == 0 {
			t.Errorf("%s has no expression", file)
		}
		for _, expression := range all {
			if strings.Contains(expression, "soe_dispatcher_") {
				continue // The dispatcher's integration tests check these against a real one.
			}
			if names := unknown(expression, served); len(names) > 0 {
				t.Errorf("%s: no node serves %v, in %s", file, names, expression)
			}
		}
	}

	misspelt := `sum by (cod) (rate(soe_call_errors_total{app="x"}[5m])) / soe_cals_total`
	if got, want := unknown(misspelt, served), []string{"soe_cals_total", "cod", "app"}; !slices.Equal(got, want) {
		t.Errorf("of three mistakes, the check found %v", got)
	}
}

// These patterns take a PromQL expression apart, well enough to find its names.
var (
	word      = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
	literal   = regexp.MustCompile(`"[^"]*"|\[[^\]]*\]`)
	labelList = regexp.MustCompile(`\{[^}]*\}|\b(by|on) \([^)]*\)`)
	operator  = regexp.MustCompile(`\w+ ?\(|\b(and|or|unless|sum|min|max|avg|count)\b`)
)

// unknown returns the metrics in an expression that are not served, and the
// labels that none of its metrics has.
func unknown(expression string, served map[string][]string) (names []string) {
	expression = literal.ReplaceAllString(expression, "")
	labels := []string{"by", "on", "instance", "job", "namespace"} // Prometheus adds the last three
	rest := operator.ReplaceAllString(labelList.ReplaceAllString(expression, ""), " ")
	for _, metric := range word.FindAllString(rest, -1) {
		own, ok := served[metric]
		labels = append(labels, own...)
		if !ok {
			names = append(names, metric)
		}
	}
	for _, label := range word.FindAllString(strings.Join(labelList.FindAllString(expression, -1), " "), -1) {
		if !slices.Contains(labels, label) {
			names = append(names, label)
		}
	}
	return names
}

// expressions returns the value of every key "expr" in a decoded document.
func expressions(value any) (found []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			found = append(found, expressions(item)...)
		}
	case map[string]any:
		if expression, ok := value["expr"].(string); ok {
			return []string{expression}
		}
		for _, item := range value {
			found = append(found, expressions(item)...)
		}
	}
	return found
}

// scrape returns the labels of each metric. It reads a node with TLS and a node that
// has done some work, because some metrics appear only then.
func scrape(t *testing.T) map[string][]string {
	authority := certs.NewAuthority()
	cert, key, err := authority.Issue("node").Write(t.TempDir(), "node")
	must(t, err)
	secure := soetest.NewNode(t, func(c *server.Config) { c.TLSCert, c.TLSKey = cert, key })

	busy := soetest.NewNode(t)
	services := client.NewMux()
	services.Handle("echo", client.Func(func(_ context.Context, text string) (string, error) { return text, nil }))
	labeled := busy.AddApp("shop", "*")
	labeled.Services, labeled.Labels = services, map[string]string{"version": "1"}
	shop, err := client.Dial(t.Context(), labeled)
	must(t, err)
	defer shop.Close()
	_, err = client.Invoke[string](t.Context(), shop, "shop", "echo", "hello")
	must(t, err)
	busy.AddApp("mail")
	must(t, shop.Post(t.Context(), "mail", "send", nil))

	served := map[string][]string{}
	trust := authority.Trust()
	trust.ServerName = "node"
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	for _, url := range []string{busy.URL(0), strings.Replace(secure.URL(0), "http:", "https:", 1)} {
		response, err := web.Get(url + "/metrics")
		must(t, err)
		text, err := io.ReadAll(response.Body)
		response.Body.Close()
		must(t, err)
		for line := range strings.Lines(string(text)) {
			series, _, _ := strings.Cut(literal.ReplaceAllString(line, ""), " ")
			if names := word.FindAllString(series, -1); len(names) > 0 {
				served[names[0]] = names[1:]
			}
		}
	}
	return served
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
