package names

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soe-router/soe/internal/excerpt"
)

// The longest name and value of a label, in bytes, and the most labels of a session
// and of a selector.
const (
	MaxLabelName  = 63
	MaxLabelValue = 128
	MaxLabels     = 16
	MaxSelected   = 8
)

// ZoneLabel is the label by which a caller prefers the instances near it.
const ZoneLabel = "zone"

// CheckLabel says why a label cannot have this name or value.
func CheckLabel(name, value string) error {
	if err := check("label name", name, MaxLabelName, "/"); err != nil {
		return err
	}
	if err := check("value", value, MaxLabelValue, "/+"); err != nil {
		return fmt.Errorf("label %q: %w", name, err)
	}
	return nil
}

// CheckLabels says why a session cannot have these labels.
func CheckLabels(labels map[string]string) error { return checkLabels(labels, MaxLabels) }

// CheckSelector says why a call cannot select instances by these labels.
func CheckSelector(labels map[string]string) error { return checkLabels(labels, MaxSelected) }

func checkLabels(labels map[string]string, limit int) error {
	if len(labels) > limit {
		return fmt.Errorf("there are %d labels; the limit is %d", len(labels), limit)
	}
	// They are sorted so that every node refuses the same one.
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if err := CheckLabel(name, labels[name]); err != nil {
			return err
		}
	}
	return nil
}

// ParseLabels parses one or more labels in the form "version=2,zone=a". It allows spaces
// around each, as HTTP does in a list.
func ParseLabels(text string) (map[string]string, error) {
	labels := map[string]string{}
	for label := range strings.SplitSeq(text, ",") {
		name, value, found := strings.Cut(strings.Trim(label, " \t"), "=")
		switch {
		case !found:
			return nil, fmt.Errorf("the label %s is not NAME=VALUE, such as version=2", excerpt.Quote(label))
		case cmp.Or(labels[name], value) != value:
			return nil, fmt.Errorf("the label %q has two values", name)
		}
		if err := CheckLabel(name, value); err != nil {
			return nil, err
		}
		labels[name] = value
		if len(labels) > MaxLabels {
			return nil, fmt.Errorf("there are more than %d labels, which is the limit", MaxLabels)
		}
	}
	return labels, nil
}

// FormatLabels is the inverse of ParseLabels. It sorts by name, so equal sets give equal text.
func FormatLabels(labels map[string]string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		parts = append(parts, name+"="+labels[name])
	}
	return strings.Join(parts, ",")
}
