package yamlfile

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func countNodes(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += countNodes(child)
	}
	return count
}

func FuzzTheEstimateIsNotBelowTheValuesThatAreParsed(f *testing.F) {
	for _, text := range []string{"[a,a,a]", "{a,a,a}", "{a: [],b,c}", "- - - a\n-\n-", "? ? ? a", "[a: b,? c]", "a:\n  b:\n    c:", "[[],{},[[]]]", `{"[",a,b,c,d}`, `{"}",a,b,c,d}`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var doc yaml.Node
		if strings.ContainsRune(text, 0) || yaml.Unmarshal([]byte(text), &doc) != nil {
			return
		}
		estimate := estimateValues([]byte(text))
		if parsed := countNodes(&doc) - 2; estimate < parsed { // the document and its root need no punctuation
			t.Errorf("the estimate is %d, and there are %d", estimate, parsed)
		}
	})
}
