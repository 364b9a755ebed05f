package admin_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
)

func TestNoInternalTypeIsReachable(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		if strings.HasPrefix(typ.PkgPath(), "github.com/soe-router/soe/internal/") {
			t.Errorf("a user can reach %v, which go doc does not show", typ)
		}
		for method := range typ.Methods() {
			visit(method.Type)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(typ.Elem())
		case reflect.Struct:
			for _, field := range reflect.VisibleFields(typ) {
				if field.IsExported() {
					visit(field.Type)
				}
			}
		case reflect.Func:
			for in := range typ.Ins() {
				visit(in)
			}
			for out := range typ.Outs() {
				visit(out)
			}
		}
	}
	// Client.Conn leads on to the types of package client.
	visit(reflect.TypeOf(admin.Dial))
}
