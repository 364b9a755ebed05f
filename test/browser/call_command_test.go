//go:build browser

package browser

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

func TestThePageAndItsCommandSendTheSameCall(t *testing.T) {
	c := rig.Start(t, 1)
	describe := func(body, key string, headers map[string]string) string {
		return fmt.Sprintf("%q %q %q", body, key, headers)
	}
	received := make(chan string, 1)
	provide(c, c.AddApp("billing"), func(_ context.Context, r *client.Request) ([]byte, error) {
		received <- describe(string(r.Payload), r.OrderKey(), maps.Collect(r.Headers()))
		return []byte("done"), nil
	})
	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Open(page(c.Nodes[0], "/call?app=billing&service=echo"))
	tab.WaitForText("--seeds")
	// A keyboard cannot type all that can be pasted.
	paste := func(field, text string) {
		Eval[bool](tab, fmt.Sprintf(`{
			const field = document.querySelector("[name=%s]");
			field.value = %s;
			field.dispatchEvent(new Event("input", { bubbles: true }));
		}`, field, quote(text)))
	}

	for _, call := range []struct {
		body, key, typed string
		headers          map[string]string
	}{
		{"", "", "accept: text/plain\n\n cookie:  a=b; c=d \nempty:\nshort:1", map[string]string{"accept": "text/plain", "cookie": "a=b; c=d", "empty": "", "short": "1"}},
		{"--help", "-k'", "url=http://a/?b: c\napp:trace: 7%\nauth:Basic YQ==", map[string]string{"url": "http://a/?b: c", "app:trace": "7%", "auth": "Basic YQ=="}},
		{"two\nlines, `é` $HOME\n", "=", "__proto__ = 'x'", map[string]string{"__proto__": "'x'"}},
		{"-\x001\t\\c%s\u0085", "", "id: \x00%2A", map[string]string{"id": "\x00%2A"}},
		{strings.Repeat("€ ", 40_000), "", "", nil},
	} {
		paste("body", call.body)
		paste("order_key", call.key)
		paste("headers", call.typed)
		want := describe(call.body, call.key, call.headers)
		check := func(sender string) {
			t.Helper()
			select {
			case got := <-received:
				if got != want {
					t.Errorf("%s sent %.300s, want %.300s", sender, got, want)
				}
			case <-rig.Context(t).Done():
				t.Fatalf("%s did not send %.300s", sender, want)
			}
		}
		tab.Click("Call")
		check("the page")
		tab.WaitForText("done")

		line := Eval[string](tab, `document.querySelector("[aria-label=command]").textContent`)
		shell := exec.Command("sh")
		shell.Stdin = strings.NewReader(line)
		shell.Env = append(os.Environ(), "SOE_ADMIN_KEY="+c.AdminKey, "PATH="+filepath.Dir(rig.Binary(t))+":"+os.Getenv("PATH"))
		if out, err := shell.CombinedOutput(); err != nil {
			t.Fatalf("%.300s\nprinted %q, %v", line, out, err)
		}
		check("the command")
	}

	for typed, problem := range map[string]string{"a: 1\nno value": "Line 2 of the headers is neither", "a: 1\na=2": "Line 2 of the headers repeats"} {
		paste("headers", typed)
		tab.Click("Call")
		tab.WaitForText("Answer "+problem, "shell "+problem)
	}

	paste("headers", "")
	paste("order_key", "a\x15b")
	tab.WaitForText("shell The order key has a control character")
	for field, query := range map[string]string{"app": "app=a%1Bb&service=echo", "service": "app=billing&service=a%03b"} {
		tab.Open(page(c.Nodes[0], "/call?"+query))
		tab.WaitForText("shell The " + field + " has a control character")
	}
}
