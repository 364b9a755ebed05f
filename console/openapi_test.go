package console

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "rewrite openapi.json and web/types.d.ts from the routes")

func TestRoutesAreDescribedAsTheyAre(t *testing.T) {
	d := describer{t, map[string]*schema{}, map[string]reflect.Type{}}
	document, err := json.MarshalIndent(d.document(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"openapi.json": string(document) + "\n", "web/types.d.ts": d.declarations()} {
		if *update {
			if err := os.WriteFile(name, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(name); err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
			t.Errorf("%s is out of date: go test ./console -run Described -update", name)
		}
	}
}

type object = map[string]any

// A schema is the part of an OpenAPI 3.0 schema object that the API needs.
type schema struct {
	Ref         string             `json:"$ref,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        string             `json:"type,omitempty"`
	Format      string             `json:"format,omitempty"`
	Nullable    bool               `json:"nullable,omitempty"`
	AllOf       []*schema          `json:"allOf,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Values      *schema            `json:"additionalProperties,omitempty"`
}

const refPrefix = "#/components/schemas/"

// A describer generates the OpenAPI document from the routes, by reflection on their types.
type describer struct {
	t       *testing.T
	schemas map[string]*schema      // the document's components, by name
	types   map[string]reflect.Type // the Go type of each, to detect a clash of names
}

func (d describer) document() object {
	paths := map[string]object{}
	for _, rt := range routes() {
		if paths[rt.path] == nil {
			paths[rt.path] = object{}
		}
		paths[rt.path][strings.ToLower(rt.method)] = d.operation(rt)
	}
	return object{
		"openapi": "3.0.3",
		"info": object{"title": "SOE console API", "version": "1", "description": "Every node serves this API on its HTTP port. " +
			"A GET takes the admin key or the viewer key, and a change takes the admin key. Later releases may add fields."},
		"servers":  []object{{"url": apiPrefix}},
		"security": []object{{"key": []string{}}},
		"paths":    paths,
		"components": object{
			"schemas":         d.schemas,
			"securitySchemes": object{"key": object{"type": "http", "scheme": "bearer"}},
			"responses": object{"Problem": object{"content": d.content(reflect.TypeFor[problem]()), "description": "400 bad_request or limit, " +
				"401 bad_credentials, 403 not_authorized, 404 not_found, 409 conflict, 413 too_large, 429 overloaded, " +
				"503 unavailable (nothing was changed), or 504 outcome_unknown (the change may have been made)."}},
		},
	}
}

func (d describer) operation(rt route) object {
	responses := object{"default": object{"$ref": "#/components/responses/Problem"}}
	if rt.out == reflect.TypeFor[none]() {
		responses["204"] = object{"description": "Done."}
	} else {
		responses["200"] = object{"description": "Done.", "content": d.content(rt.out)}
	}
	op := object{"summary": rt.summary, "responses": responses}
	if rt.requires == roleNone {
		op["security"] = []object{}
	}
	var parameters []object
	for _, field := range reflect.VisibleFields(rt.in) {
		for _, in := range []string{"path", "query"} {
			if name := field.Tag.Get(in); name != "" {
				parameters = append(parameters, object{"name": name, "in": in, "required": in == "path", "schema": d.field(field)})
				op["parameters"] = parameters
			}
		}
		if tag := field.Tag.Get("json"); tag != "" && tag != "-" {
			op["requestBody"] = object{"content": d.content(rt.in)}
		}
	}
	return op
}

func (d describer) content(t reflect.Type) object {
	return object{"application/json": object{"schema": d.schema(t)}}
}

func (d describer) field(field reflect.StructField) *schema {
	t := field.Type
	if t.Kind() == reflect.Pointer && strings.Contains(field.Tag.Get("json"), ",omit") {
		t = t.Elem()
	}
	s := d.schema(t)
	if doc := field.Tag.Get("doc"); doc != "" {
		s = annotatable(s)
		s.Description = doc
	}
	if enum := field.Tag.Get("enum"); enum != "" {
		s.Enum = strings.Split(enum, ",")
	}
	return s
}

// annotatable wraps a reference in allOf, since OpenAPI 3.0 allows no other keyword beside $ref.
func annotatable(s *schema) *schema {
	if s.Ref != "" {
		return &schema{AllOf: []*schema{s}}
	}
	return s
}

func (d describer) schema(t reflect.Type) *schema {
	switch t {
	case reflect.TypeFor[time.Time]():
		return &schema{Type: "string", Format: "date-time"}
	case reflect.TypeFor[[]byte]():
		return &schema{Type: "string", Format: "byte"}
	}
	switch t.Kind() {
	case reflect.String:
		return &schema{Type: "string"}
	case reflect.Bool:
		return &schema{Type: "boolean"}
	case reflect.Float32, reflect.Float64:
		return &schema{Type: "number"}
	case reflect.Slice:
		return &schema{Type: "array", Items: d.schema(t.Elem())}
	case reflect.Map:
		return &schema{Type: "object", Values: d.schema(t.Elem())}
	case reflect.Pointer:
		s := annotatable(d.schema(t.Elem()))
		s.Nullable = true
		return s
	case reflect.Struct:
		return d.component(t)
	}
	return &schema{Type: "integer", Format: "int64"}
}

// component adds a struct to the components under its own name, and returns a reference to it.
func (d describer) component(t reflect.Type) *schema {
	name := strings.ToUpper(t.Name()[:1]) + t.Name()[1:]
	if other := d.types[name]; other == nil {
		s := &schema{Type: "object", Properties: map[string]*schema{}}
		d.types[name], d.schemas[name] = t, s
		for _, field := range reflect.VisibleFields(t) {
			if key, options, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				s.Properties[key] = d.field(field)
				if options == "" {
					s.Required = append(s.Required, key)
				}
			}
		}
	} else if other != t {
		d.t.Fatalf("%v and %v would both be the schema %s", t, other, name)
	}
	return &schema{Ref: refPrefix + name}
}

// declarations returns the schemas as TypeScript, so that tsc can check the pages
// against what the API sends.
func (d describer) declarations() string {
	var b strings.Builder
	b.WriteString("// Code generated by go test ./console -run Described -update. DO NOT EDIT.\n\ndeclare namespace API {\n")
	for _, name := range slices.Sorted(maps.Keys(d.schemas)) {
		s := d.schemas[name]
		fmt.Fprintf(&b, "  interface %s {\n", name)
		for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
			optional := "?"
			if slices.Contains(s.Required, key) {
				optional = ""
			}
			fmt.Fprintf(&b, "    %s%s: %s;\n", key, optional, s.Properties[key].typeScript())
		}
		b.WriteString("  }\n")
	}
	return b.String() + "}\n"
}

func (s *schema) typeScript() string {
	text := cmp.Or(strings.TrimPrefix(s.Ref, refPrefix), strings.Replace(s.Type, "integer", "number", 1))
	switch {
	case s.AllOf != nil:
		text = s.AllOf[0].typeScript()
	case s.Enum != nil:
		text = `"` + strings.Join(s.Enum, `" | "`) + `"`
	case s.Items != nil:
		text = "Array<" + s.Items.typeScript() + ">"
	case s.Values != nil:
		text = "Record<string, " + s.Values.typeScript() + ">"
	}
	if s.Nullable {
		text += " | null"
	}
	return text
}
