// Package yamlfile reads the YAML files that users write, strictly and with
// errors that name the line. No error repeats a value, which may be a secret.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/soe-router/soe/cmd/soe/internal/spelling"
	"github.com/soe-router/soe/internal/excerpt"
)

// A Value is a node of a document.
type Value struct{ node *yaml.Node }

// Parse reads a file of one document. An empty file is an empty Value. It refuses a
// file with too many values, and one whose aliases stand for more than maxBytes.
func Parse(text []byte, maxBytes int) (Value, error) {
	if err := checkText(text); err != nil {
		return Value{}, err
	}
	aliases := aliasChecker{maxBytes: maxBytes, anchors: map[*yaml.Node]extent{}}
	found := Value{&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}}
	for dec := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return Value{}, syntaxError(err)
		}
		if _, err := aliases.measure(&doc); err != nil {
			return Value{}, err
		}
		if v := resolve(doc.Content[0]); !v.Empty() {
			if !found.Empty() {
				return Value{}, v.Errorf("a second document starts here; remove the --- above it")
			}
			found = v
		}
	}
}

// syntaxError adds advice on the commonest mistakes to the parser's message.
func syntaxError(err error) error {
	message := strings.TrimPrefix(excerpt.Message(err), "yaml: ")
	switch {
	case strings.HasPrefix(message, "unknown anchor"):
		message = "a value starts with *; put it in quotes"
	case strings.Contains(message, "expected alphabetic or numeric character"):
		message += "; put a value that starts with * or & in quotes"
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		message += "; indent with spaces, and put a value that starts with a symbol in quotes"
	case strings.Contains(message, "mapping values are not allowed"):
		message += "; check the indentation there and on the line before, and that a plain space follows each colon"
	case strings.Contains(message, "UTF-8"):
		message += "; save the file as UTF-8"
	}
	return fmt.Errorf("not valid YAML: %s", message)
}

// resolve returns the value of n, following an alias to its anchor.
func resolve(n *yaml.Node) Value {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return Value{n}
}

// Errorf returns an error that names v's line.
func (v Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %w", v.node.Line, fmt.Errorf(format, args...))
}

// Empty reports whether nothing was written.
func (v Value) Empty() bool { return v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null" }

// IsList reports whether v is a sequence.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// Len returns how many entries a list has, counting the empty ones.
func (v Value) Len() int { return len(v.node.Content) }

// Items returns the entries of a list. Anything else is a list of itself.
func (v Value) Items() []Value {
	if !v.IsList() {
		return []Value{v}
	}
	var items []Value
	for _, n := range v.node.Content {
		if item := resolve(n); !item.Empty() {
			items = append(items, item)
		}
	}
	return items
}

// Text returns a scalar as it was written, so 007 keeps its zeros. what names the value
// in the error.
func (v Value) Text(what string) (string, error) {
	if v.node.Kind != yaml.ScalarNode {
		return "", v.Errorf("%s takes a single value", what)
	}
	return v.node.Value, nil
}

// Texts returns the scalars of a list, or a lone scalar as a list.
func (v Value) Texts(what string) ([]string, error) {
	texts := []string{}
	for _, item := range v.Items() {
		text, err := item.Text("each entry of " + what)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// Fields returns the entries of a mapping that are not empty. A key that is
// repeated, or not among known, is an error.
func (v Value) Fields(known []string) (map[string]Value, error) {
	if v.node.Kind != yaml.MappingNode && !v.Empty() {
		return nil, v.Errorf(`expected lines of the form "key: value"`)
	}
	fields, lines := map[string]Value{}, map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := resolve(pair[0])
		name := key.node.Value
		if !slices.Contains(known, name) {
			return nil, key.Errorf("unknown key %s; the nearest known key is %q", excerpt.Quote(name), spelling.Nearest(name, known))
		}
		if first, repeated := lines[name]; repeated {
			return nil, key.Errorf("%q was already set on line %d", name, first)
		}
		lines[name] = key.node.Line
		if field := resolve(pair[1]); !field.Empty() {
			fields[name] = field
		}
	}
	return fields, nil
}

// Has reports whether a mapping has the key, even with nothing after it.
func (v Value) Has(key string) bool {
	for pair := range slices.Chunk(v.node.Content, 2) {
		if resolve(pair[0]).node.Value == key {
			return true
		}
	}
	return false
}
