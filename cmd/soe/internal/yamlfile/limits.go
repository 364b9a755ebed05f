package yamlfile

import (
	"bytes"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds the keys, scalars, lists and mappings of a file. The parser
// takes about 200 bytes for each, and has no limit of its own.
const maxValues = 2_000_000

var errTooManyValues = fmt.Errorf("it has more than the limit of %d values; split it", maxValues)

// checkText refuses a file that would take too much memory to parse.
func checkText(text []byte) error {
	// The parser copies a %TAG directive's prefix, of any length, into each value that uses it.
	if bytes.Contains(text, []byte("%TAG ")) || bytes.Contains(text, []byte("%TAG\t")) {
		return errors.New("it has a %TAG directive, which is not supported")
	}
	if estimateValues(text) > maxValues {
		return errTooManyValues
	}
	return nil
}

// estimateValues counts the values that the punctuation of a text can start. It does
// not tell punctuation from quoted text or comments, so it may count too many.
func estimateValues(text []byte) (values int) {
	// In a {} mapping, a comma starts a key and its value, even if no value is written.
	// A closing brace may be quoted text, so that holds from the first opening one on.
	perComma := 1
	for i := 0; i < len(text) && values <= maxValues; i++ {
		switch text[i] {
		case '[':
			values++
		case '{':
			values, perComma = values+2, 2
		case ',':
			values += perComma
		case ':', '?':
			values += 2
		case '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				values++
			}
		case '&':
			values++ // an anchor takes about as much memory as a value
		case '#':
			if i == 0 || text[i-1] != '#' {
				values += 4 // the parser keeps a larger record of each comment
			}
		}
	}
	return values
}

// An extent is the size that a value would have with its aliases written out.
type extent struct{ values, bytes int }

// An aliasChecker refuses a document whose aliases make it larger than a file may
// be. It visits each node once, however often an alias repeats it.
type aliasChecker struct {
	maxBytes int
	// anchors has the extent of each anchored value that has been visited to its end.
	anchors map[*yaml.Node]extent
}

func (c *aliasChecker) measure(n *yaml.Node) (extent, error) {
	if n.Kind == yaml.AliasNode {
		size, ended := c.anchors[n.Alias]
		if !ended {
			return size, Value{n}.Errorf("this alias is inside the value that it stands for")
		}
		return size, nil
	}
	total := extent{values: 1, bytes: len(n.Value)}
	for _, child := range n.Content {
		size, err := c.measure(child)
		if err != nil {
			return total, err
		}
		total.values += size.values
		total.bytes += size.bytes
		if total.values > maxValues {
			return total, Value{child}.Errorf("with its aliases written out, %w", errTooManyValues)
		} else if total.bytes > c.maxBytes {
			return total, Value{child}.Errorf("with its aliases written out, it has more than the limit of %d bytes", c.maxBytes)
		}
	}
	if n.Anchor != "" {
		c.anchors[n] = total
	}
	return total, nil
}
