package gateway

import (
	"net/http"
	"strings"
	"testing"
)

func TestTheValueOfAnUnknownHeaderIsNotRepeated(t *testing.T) {
	for name, want := range map[string]string{"Soe-Authorization": "curl -u", "Soe-Key": "not one of"} {
		_, err := parseHeaders(http.Header{name: {"web:soe_SECRET"}})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
