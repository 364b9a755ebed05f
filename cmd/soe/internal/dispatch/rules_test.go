package dispatch

import (
	"strings"
	"testing"

	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
)

func TestEachRecordGetsItsOrderKeyOrAReason(t *testing.T) {
	for _, c := range []struct{ order, field, key, value, want string }{
		{ByKey, "", "k", `1`, "key=k."},
		{ByKey, "", "", `1`, "key=t/0."},
		{ByKey, "", strings.Repeat("k", 256), `1`, "key=hashed."},
		{ByPartition, "", "k", `1`, "key=t/0."},
		{Unordered, "", "k", `1`, "key=."},
		{ByKey, "id", "k", `{"id":"\u00e9"}`, "key=é."},
		{ByKey, "id", "k", `{"id":12345678901234567891}`, "key=12345678901234567891."},
		{ByKey, "id", "k", `{"id":null}`, "neither a string nor a number"},
		{ByKey, "id", "k", `{"ID":1}`, "is missing"},
		{ByKey, "id", "k", `[1]`, "not a JSON object"},
		{ByKey, "", "k", ``, "not JSON: unexpected end"},
		{ByKey, "", "k", "\"\xff\"", "not UTF-8"},
		{ByKey, "", "k", strings.Repeat("1", 101), "the limit is 100"},
	} {
		rules := Rules{To: "a/b", JSON: true, MaxValue: 100, Order: c.order, OrderField: c.field}
		messages, err := rules.apply(source.Record{Partition: "t/0", Key: c.key, Value: []byte(c.value)})
		got := "key=hashed."
		if err != nil {
			got = err.Error()
		} else if key := messages[0].OrderKey; len(key) != 64 {
			got = "key=" + key + "."
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}
