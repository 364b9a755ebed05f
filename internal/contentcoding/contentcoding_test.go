package contentcoding

import (
	"bytes"
	"io"
	"net/http"
	"testing"
)

func FuzzABodyIsDecodedOrRefusedOrLeftAlone(f *testing.F) {
	f.Add("identity, GZIP", []byte("\x1f\x8b\x08"))
	f.Add("deflate", []byte{})
	f.Add(" ,identity", []byte("plain"))
	f.Fuzz(func(t *testing.T, list string, body []byte) {
		header := http.Header{"Content-Encoding": {list}}
		content, err := NewReader(header, bytes.NewReader(body))
		if err != nil {
			return
		}
		got, _ := io.ReadAll(io.LimitReader(content, int64(len(body))+1))
		if coding, _ := codingOf(header); coding == "" && !bytes.Equal(got, body) {
			t.Errorf("%q changed %q to %q", list, body, got)
		}
	})
}
