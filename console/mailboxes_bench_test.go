package console_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// BenchmarkFullMailbox times the reads that scan a mailbox, in one with the default limit of messages.
func BenchmarkFullMailbox(b *testing.B) {
	const messages, batchSize = 2_000_000, 10_000
	c := soetest.NewNode(b)
	c.AddApp("mail")
	shop := c.Dial("shop", nil)
	batch := slices.Repeat([]client.Message{{App: "mail", Service: "send", Payload: make([]byte, 100)}}, batchSize)
	for range messages / batchSize {
		if failures := shop.PostBatch(b.Context(), batch); failures != nil {
			b.Fatal(failures[batchSize-1])
		}
	}
	for _, read := range []struct {
		name, path string
		status     int
	}{
		{"first page", "", http.StatusOK},
		{"last offset", "?offset=100000", http.StatusOK},
		{"message at the last offset", "/messages/100000", http.StatusOK},
		{"last message", "/messages/2000000", http.StatusOK},
		{"missing message", "/messages/0", http.StatusNotFound},
	} {
		b.Run(read.name, func(b *testing.B) {
			req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, c.URL(0)+"/api/v1/mailboxes/mail"+read.path, nil)
			if err != nil {
				b.Fatal(err)
			}
			req.Header.Set("Authorization", "Bearer "+c.AdminKey())
			for b.Loop() {
				resp, err := http.DefaultClient.Do(req)
				if err != nil {
					b.Fatal(err)
				}
				resp.Body.Close()
				if resp.StatusCode != read.status {
					b.Fatal(resp.Status)
				}
			}
		})
	}
}
