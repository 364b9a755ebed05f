//go:build browser

package browser

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

func TestAnOperatorSeesOpenStreamsAndTheirBytes(t *testing.T) {
	c := rig.Start(t, 1)
	files := c.AddApp("files")
	files.Services = client.NewMux()
	files.Services.HandleStream("upload", func(_ context.Context, s *client.Stream) error {
		_, err := s.Write(make([]byte, 1<<10))
		if err == nil {
			_, err = io.Copy(io.Discard, s)
		}
		return err
	})
	c.Login(files)
	backup := c.Login(c.AddApp("backup", "files"))

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	waitForTile := func(pattern string) {
		t.Helper()
		tab.WaitUntil(`[...document.querySelectorAll(".tiles > div")].some((tile) => /^Open streams\s+` + pattern + `/.test(tile.innerText))`)
	}
	// waitForCell waits for the text in a column of a table's first row.
	waitForCell := func(column, text string) {
		t.Helper()
		tab.WaitUntil(`[...document.querySelectorAll("th")].some((th) => th.textContent.startsWith("` + column + `") &&
			th.closest("table").tBodies[0].rows[0].cells[th.cellIndex].textContent === "` + text + `")`)
	}
	waitForTile(`0\s+0 B \/ s`)

	var streams []*client.Stream
	for range 3 {
		s, err := backup.OpenStream(rig.Context(t), "files", "upload")
		rig.Must(t, err)
		_, err = s.Write(make([]byte, 1<<20))
		rig.Must(t, err)
		streams = append(streams, s)
	}
	waitForTile(`3\s+[\d.]+ [KM]iB \/ s`)
	tab.Screenshot("streams-overview.png")

	tab.Open(page(c.Nodes[0], "/apps?sort=streams"))
	waitForCell("App", "files")
	waitForCell("Streams", "3")
	tab.Click("files")
	waitForTile(`3\s`)
	tab.WaitForText("3 MiB received, 3 KiB sent")
	waitForCell("Streams", "3")
	tab.Screenshot("streams-app.png")

	rig.Must(t, errors.Join(streams[0].Close(), streams[1].Close()))
	waitForTile(`1\s`)
	waitForCell("Streams", "1")
	tab.Open(page(c.Nodes[0], "/apps/backup"))
	tab.WaitForText("3 KiB received, 3 MiB sent")
}
