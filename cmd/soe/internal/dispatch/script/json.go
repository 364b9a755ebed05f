package script

import (
	"encoding/json"
	"fmt"
	"maps"

	starlarkjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
)

// A built-in function is one step and cannot be interrupted. So the functions that read
// a message's text first check that it will not take them minutes or gigabytes.

const (
	// maxDigits bounds an integer, whose conversion takes time by the square of its length.
	maxDigits = 10000
	// The limits below are relative to the largest message, which counts as at least minScale.
	minScale = 4 << 20
	// bytesPerObject bounds the number of objects, each of which takes about 500 bytes.
	bytesPerObject = 16
	// nestingPerByte bounds the sum of the depths of all values. Encoding, printing or
	// indenting a value takes time by its depth.
	nestingPerByte = 16
)

// limitsKey names the Limits among a thread's local values.
const limitsKey = "limits"

// jsonModule returns Starlark's json module, with checks before decode and indent.
func jsonModule() *starlarkstruct.Module {
	members := maps.Clone(starlarkjson.Module.Members)
	members["decode"] = starlark.NewBuiltin("json.decode", func(t *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		var text string
		var fallback starlark.Value
		if err := starlark.UnpackArgs(b.Name(), args, kwargs, "x", &text, "default?", &fallback); err != nil {
			return nil, err
		}
		value, err := decode(t, []byte(text))
		if err != nil && fallback != nil {
			return fallback, nil
		}
		return value, err
	})
	members["indent"] = starlark.NewBuiltin("json.indent", func(t *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		var text string
		if err := starlark.UnpackPositionalArgs(b.Name(), args, nil, 1, &text); err != nil {
			return nil, err
		}
		if err := checkJSON(t, []byte(text)); err != nil {
			return nil, err
		}
		return starlark.Call(t, starlarkjson.Module.Members["indent"], args, kwargs)
	})
	return &starlarkstruct.Module{Name: "json", Members: members}
}

// decode parses JSON that passes checkJSON.
func decode(t *starlark.Thread, text []byte) (starlark.Value, error) {
	if err := checkJSON(t, text); err != nil {
		return nil, err
	}
	return starlark.Call(t, starlarkjson.Module.Members["decode"], starlark.Tuple{starlark.String(text)}, nil)
}

// checkJSON fails unless text is JSON within the limits. encoding/json checks the syntax
// and the depth. Starlark's decoder recurses without limit, and would overflow the stack.
func checkJSON(t *starlark.Thread, text []byte) error {
	if !json.Valid(text) {
		return fmt.Errorf("not JSON: %w", json.Unmarshal(text, new(struct{})))
	}
	scale := int64(max(t.Local(limitsKey).(Limits).Output, minScale))
	switch size := measure(text); {
	case size.digits > maxDigits:
		return fmt.Errorf("the JSON has a number of %d digits; the limit is %d", size.digits, maxDigits)
	case size.objects > scale/bytesPerObject:
		return fmt.Errorf("the JSON has %d objects; the limit is %d", size.objects, scale/bytesPerObject)
	case size.nesting > scale*nestingPerByte:
		return fmt.Errorf("the JSON is nested too deeply: the depths of its values add up to %d; the limit is %d", size.nesting, scale*nestingPerByte)
	}
	return nil
}

// A jsonSize has the measures of a JSON text that decide what it costs.
type jsonSize struct {
	digits  int64 // the longest run of digits in a number
	objects int64
	nesting int64 // the sum of the depths of all values, counting one in each empty list or object
}

// measure expects valid JSON.
func measure(text []byte) (size jsonSize) {
	var depth, digits int64
	var inString, escaped bool
	for _, c := range text {
		if inString {
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
			continue
		}
		if '0' <= c && c <= '9' {
			digits++
			size.digits = max(size.digits, digits)
			continue
		}
		digits = 0
		switch c {
		case '"':
			inString = true
		case '{':
			size.objects++
			fallthrough
		case '[':
			depth++
			size.nesting += depth
		case ',':
			size.nesting += depth
		case ']', '}':
			depth--
		}
	}
	return size
}

// toInt is Starlark's int, with a limit on the length of a string.
func toInt(t *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var x, base starlark.Value
	if err := starlark.UnpackArgs(b.Name(), args, kwargs, "x", &x, "base?", &base); err != nil {
		return nil, err
	}
	if text, ok := starlark.AsString(x); ok && len(text) > maxDigits {
		return nil, fmt.Errorf("int: the string has %d characters; the limit is %d", len(text), maxDigits)
	}
	return starlark.Universe["int"].(*starlark.Builtin).CallInternal(t, args, kwargs)
}
