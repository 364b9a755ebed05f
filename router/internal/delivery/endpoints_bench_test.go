package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

// Each iteration posts one message to each of so many endpoints, and ends when all have been
// handled: by the endpoints if they are online, and otherwise by the fallback.
func BenchmarkAMessageForEachEndpoint(b *testing.B) {
	for _, fleet := range []struct {
		size   int
		online bool
	}{{100_000, false}, {2000, true}} {
		b.Run(fmt.Sprintf("size=%d/online=%v", fleet.size, fleet.online), func(b *testing.B) {
			cluster := soetest.NewNode(b)
			var unhandled sync.WaitGroup
			mux := client.NewMux()
			mux.Handle("send", func(context.Context, *client.Request) ([]byte, error) { unhandled.Done(); return nil, nil })
			cluster.AddApp("chat")
			shop := cluster.Dial("shop", mux)
			batch := make([]client.Message, fleet.size)
			for i := range batch {
				batch[i] = client.Message{App: fmt.Sprintf("user-%08x@chat", uint32(i)*0x9e3779b1), Service: "send", Payload: make([]byte, 100)}
				if fleet.online {
					cluster.Dial(batch[i].App, mux)
				} else {
					batch[i].Fallback = client.FallbackTarget{App: "shop", Service: "send", After: soon}
				}
			}
			for b.Loop() {
				unhandled.Add(len(batch))
				if err := errors.Join(shop.PostBatch(b.Context(), batch)...); err != nil {
					b.Fatal(err)
				}
				unhandled.Wait()
			}
			b.ReportMetric(float64(b.N*len(batch))/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
