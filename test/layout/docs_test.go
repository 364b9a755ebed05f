package layout

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	markdownLink = regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]+))?\)`) // without a scheme
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^a-z0-9_ -]`)
	manualPage   = regexp.MustCompile(`docs/[a-z/-]+\.md`)
)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for _, name := range projectFiles(t) {
		if path.Ext(name) != ".md" {
			continue
		}
		for _, link := range markdownLink.FindAllStringSubmatch(withoutCodeBlocks(readFile(t, name)), -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			if _, err := fs.Stat(project, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if anchor != "" && !hasAnchor(readFile(t, target), anchor) {
				t.Errorf("%s links to #%s, which %s does not have", name, anchor, target)
			}
		}
	}
}

func withoutCodeBlocks(page string) string {
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, "")
}

// hasAnchor reports whether GitHub gives one of the page's headings this anchor.
func hasAnchor(page, anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(withoutCodeBlocks(page), -1) {
		if strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestTheSourceNamesOnlyPagesThatExist(t *testing.T) {
	for _, name := range projectFiles(t) {
		switch path.Ext(name) {
		case ".go", ".js", ".md", ".yaml", ".star", ".sh":
			for _, page := range manualPage.FindAllString(readFile(t, name), -1) {
				if _, err := fs.Stat(project, page); err != nil {
					t.Errorf("%s names %s, which does not exist", name, page)
				}
			}
		}
	}
}

func TestTheArchitecturePageNamesEveryPackage(t *testing.T) {
	page := readFile(t, "docs/internals/architecture.md")
	for name := range loadPackages(t) {
		if matches("test/...", name) || matches("examples/...", name) || matches("deploy/...", name) || path.Base(name) == "mutants" {
			continue
		}
		if !strings.Contains(page, "`"+name+"`") && !strings.Contains(page, "`"+path.Base(name)+"`") {
			t.Errorf("the architecture page does not name %s", name)
		}
	}
}
