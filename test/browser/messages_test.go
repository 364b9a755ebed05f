//go:build browser

package browser

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// A mailFixture is a node with a poster, and a tab that is signed in to it.
type mailFixture struct {
	*rig.Cluster
	t    *testing.T
	shop *client.Client
	tab  *Tab
}

func newMailFixture(t *testing.T) mailFixture {
	c := rig.Start(t, 1)
	return mailFixture{c, t, c.Login(c.AddApp("shop", "*")), newSignedInTab(t, c.Nodes[0], c.AdminKey)}
}

// ctx returns a context for one request. One for the whole test would run out on a slow machine.
func (f mailFixture) ctx() context.Context { return rig.Context(f.t) }

// post posts n messages to the service echo.
func (f mailFixture) post(address string, n int) {
	f.t.Helper()
	rig.Must(f.t, errors.Join(f.shop.PostBatch(f.ctx(), slices.Repeat([]client.Message{{App: address, Service: "echo", Payload: []byte("hello")}}, n))...))
}

func (f mailFixture) limit(address string, limits admin.MailboxLimits) {
	f.t.Helper()
	_, err := f.Admin().SetMailboxLimits(f.ctx(), address, limits)
	rig.Must(f.t, err)
}

// open shows a page afresh, so that the test need not wait for its next refresh.
func (f mailFixture) open(path string, texts ...string) {
	f.t.Helper()
	f.tab.Open(page(f.Nodes[0], path))
	f.see(texts...)
}

// see refreshes the page until it has the texts.
func (f mailFixture) see(texts ...string) {
	f.t.Helper()
	Eval[bool](f.tab, `dispatchEvent(new Event("refresh"))`)
	f.tab.WaitForText(texts...)
}

func (f mailFixture) awaitParked(app string, n int64) {
	f.t.Helper()
	rig.Eventually(f.t, func() error {
		box, err := f.Admin().Mailbox(f.ctx(), app)
		if err == nil && box.Parked != n {
			err = fmt.Errorf("%d messages are parked", box.Parked)
		}
		return err
	})
}

func (f mailFixture) resize(width int64) { f.tab.Do(chromedp.EmulateViewport(width, 900)) }

func TestAParkedMessageCanBeReadWhole(t *testing.T) {
	f := newMailFixture(t)
	name := strings.Repeat("mail", 16)
	traceback := "Traceback (most recent call last):\n" + strings.Repeat("  File \"app.py\", line 7, in send\n", 400) + "KeyError: 'recipient'"
	provide(f.Cluster, f.AddApp(name), func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New(traceback) })
	f.limit(name, admin.MailboxLimits{Attempts: 1})
	poster := f.Login(f.AddApp(strings.Repeat("shop", 16), "*"))
	payload := strings.Repeat("é<b>", 5000) + "the end"
	rig.Must(t, poster.Post(f.ctx(), name, "echo", []byte(payload), client.Header("tenant", "<i>acme</i>"), client.OrderKey(strings.Repeat("k", 200))))
	f.awaitParked(name, 1)
	rig.Must(t, poster.Post(f.ctx(), name, "echo", []byte{0, 0xff, 0x10}))
	f.awaitParked(name, 2)

	f.open("/mailboxes/"+name, "No message is waiting", "2 parked messages will not be delivered")
	f.resize(1280)
	f.tab.Click("Parked")
	f.see("KeyError: 'recipient'")
	f.tab.Screenshot("parked.png")
	layout := Eval[struct{ Error, Gap, Overflow float64 }](f.tab, `{
		const box = (selector) => document.querySelector(selector).getBoundingClientRect(), table = document.querySelector(".messages .scroll");
		({ error: box("td[data-title=Why]").width, overflow: table.scrollWidth - table.clientWidth,
			gap: box("[aria-label='Delete message 1']").left - box("[aria-label='Retry message 1']").right });
	}`)
	if layout.Error < 280 || layout.Gap < 6 || layout.Overflow > 0 {
		t.Errorf("at 1280 px the table is laid out as %+v", layout)
	}
	f.resize(390)
	f.tab.WaitUntil(`document.querySelector("td[data-title=Why]").offsetWidth > 200`)
	Eval[bool](f.tab, `document.querySelector(".messages").scrollIntoView(), true`)
	f.tab.Screenshot("parked-phone.png")

	f.tab.Click("Open message 1")
	f.tab.WaitForText("Traceback (most recent call last)", "[...]", "KeyError: 'recipient'", "tenant", "<i>acme</i>")
	if shown := Eval[string](f.tab, `document.querySelector("[aria-label=payload]").textContent`); shown != payload {
		t.Errorf("the page has %d of the payload's %d bytes", len(shown), len(payload))
	}
	f.tab.Screenshot("message-phone.png")
	f.resize(1280)
	f.tab.Screenshot("message.png")
	f.tab.Click("Delete message 1")
	f.tab.Click("Delete for good")
	f.tab.WaitForText("This message is no longer there", "the end")
	f.open("/mailboxes/"+name+"?message=2", "in hexadecimal", "00 ff 10", "Download")

	// Each read scans the mailbox, so the page reads less often than the frame, and not after a 404.
	const forgetRequests = `performance.clearResourceTimings(), true`
	Eval[bool](f.tab, forgetRequests)
	f.tab.WaitUntil(requests("/health") + " >= 3")
	if n := Eval[int](f.tab, requests("/messages/2")); n > 1 {
		t.Errorf("the page has read its message %d times", n)
	}
	f.open("/mailboxes/"+name+"?message=1", "Message 1 is not there")
	Eval[bool](f.tab, forgetRequests)
	for i := range 3 {
		f.see()
		f.tab.WaitUntil(fmt.Sprint(requests("/health"), " > ", i))
	}
	if n := Eval[int](f.tab, requests("/messages/1")); n > 1 {
		t.Errorf("the page has asked %d times for a message that is gone", n)
	}
}

func TestDeletingMessagesSaysWhatItDoes(t *testing.T) {
	f := newMailFixture(t)
	mail := f.AddApp("mail")
	f.limit("mail", admin.MailboxLimits{Attempts: 1})
	failing := provide(f.Cluster, mail, func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no stamps") })
	f.post("mail", 2)
	f.awaitParked("mail", 2)
	rig.Must(t, failing.Shutdown(f.ctx()))

	// Somebody else retries the message while the dialog is open.
	f.open("/mailboxes/mail?parked=true")
	f.tab.Click("Delete message 1")
	_, err := f.Admin().Retry(f.ctx(), admin.Selection{App: "mail", IDs: []uint64{1}}, nil)
	rig.Must(t, err)
	f.tab.Click("Delete for good")
	f.tab.WaitForText("Message 1 is no longer there")
	f.open("/events", "mailbox.retry")
	f.tab.WaitForNoText("mailbox.purge")

	// One message is posted and another retried while the dialog is open.
	f.post("mail", 2)
	f.open("/mailboxes/mail", "3 waiting messages", "No instance of the app is online")
	f.tab.Click("Delete all")
	f.tab.WaitForText("Delete 3 waiting messages of mail?")
	f.post("mail", 1)
	_, err = f.Admin().Retry(f.ctx(), admin.Selection{App: "mail"}, nil)
	rig.Must(t, err)
	f.tab.Click("Delete for good")
	f.tab.WaitForText("Deleted 3 messages", "2 waiting messages")
	f.open("/events", "mailbox.purge mail 3 waiting messages")

	f.open("/apps/mail", "echo no provider")
	f.tab.Click("Remove")
	f.tab.WaitForText("with 2 waiting and 0 parked messages")
	f.tab.Click("Cancel")
	provide(f.Cluster, mail, func(ctx context.Context, _ *client.Request) ([]byte, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	f.see("1 online")
	f.tab.WaitForNoText("no provider")
	f.tab.Screenshot("app-mailbox.png")
	f.tab.Click("messages waiting")
	f.tab.WaitForText("A provider is online", "#2 echo running", "#5 echo running")
	f.tab.Screenshot("waiting.png")
	f.tab.Click("Delete message 2")
	f.tab.WaitForText("A handler is running this message now")
	f.tab.Click("Delete for good")
	f.tab.WaitForText("1 waiting message")
	f.tab.Click("Delete all")
	f.tab.WaitForText("the handler is cancelled")
	f.tab.Click("Delete for good")
	f.tab.WaitForText("Of 5 messages posted: 0 delivered, 5 deleted.")
}

func TestPagesFollowTheCounts(t *testing.T) {
	f := newMailFixture(t)
	f.AddApp("mail")
	f.post("mail", 60)
	f.open("/mailboxes/mail")
	f.tab.Click("Next")
	f.tab.WaitForText("51–60 of 60")
	f.post("mail", 41)
	f.see("51–100 of 101")
	f.tab.Click("Next")
	f.tab.Click("Delete message 101")
	f.tab.Click("Delete for good")
	f.tab.WaitForText("51–100 of 100")

	// A page beyond the end, as after its last row has gone, gives way to the last one.
	for path, text := range map[string]string{"/apps": "shop", "/mailboxes": "1 mailbox", "/events": "mailbox.purge"} {
		f.open(path + "?offset=50")
		f.tab.WaitUntil(`!location.hash.includes("offset") && document.querySelector("tbody tr")`)
		f.tab.WaitForText(text)
	}

	// These lists are paged by a cursor.
	f.AddApp("till")
	for i := range 51 {
		f.post(fmt.Sprintf("t%02d@till", i), 1)
	}
	for _, path := range []string{"/mailboxes/till?endpoints=true", "/endpoints?app=till"} {
		f.open(path, "t00")
		f.tab.Click("Next")
		f.tab.WaitForText("t50")
		_, err := f.Admin().Purge(f.ctx(), admin.Selection{App: "t50@till"}, nil)
		rig.Must(t, err)
		f.see("t00")
		f.post("t50@till", 1)
	}
	crowd := f.AddApp("crowd")
	var members []*client.Client
	for range 51 {
		members = append(members, f.Login(crowd))
	}
	f.open("/sessions?app=crowd")
	f.tab.Click("Next")
	f.tab.WaitForText("51–51 of 51")
	// Ids are random, so the page says which session is the last.
	last := Eval[string](f.tab, `document.querySelector("tbody tr").dataset.key`)
	for _, c := range members {
		if fmt.Sprint(c.Status().Session) == last {
			rig.Must(t, c.Shutdown(f.ctx()))
		}
	}
	f.see("50 sessions")
	f.tab.WaitUntil(`document.querySelectorAll("tbody tr").length === 50`)
}

func TestAFullMailboxOrQueueStandsOut(t *testing.T) {
	f := newMailFixture(t)
	f.AddApp("archive")
	provide(f.Cluster, f.AddApp("mail"), echo)
	f.AddApp("till")
	f.post("archive", 30)
	f.post("a@till", 1)
	f.limit("mail", admin.MailboxLimits{MaxMessages: 2})
	f.limit("z?1@till", admin.MailboxLimits{MaxMessages: 1})
	for address, room := range map[string]int{"mail": 2, "z?1@till": 1} {
		for i := range room + 3 {
			if err := f.shop.Post(f.ctx(), address, "sned", nil); errors.Is(err, client.ErrMailboxFull) != (i >= room) {
				t.Fatalf("post %d to %s: %v", i, address, err)
			}
		}
	}
	f.open("/", "Degraded", "mail is short of room for posts: its mailbox has 2 of 2 messages", "z?1@till is short of room for posts", "0% of its size limit", "refused 3 attempts to post")
	Eval[bool](f.tab, `[...document.querySelectorAll(".verdict li a")].at(-1).click(), true`)
	f.tab.WaitForText("Queue of z?1@till", "Posts were refused", "Refused 3", "The endpoint is offline")
	f.open("/mailboxes/till?endpoints=true", "Full queues")
	f.tab.WaitUntil(`document.querySelector("tbody tr").dataset.key === "z?1@till"`)
	f.tab.Click("Settings for endpoints")
	f.tab.Fill("max_messages", "2")
	f.tab.WaitForText("each endpoint of till", "It holds 2 messages in all queues together")
	f.tab.Click("Save")
	f.tab.WaitForText("Saved the settings of *@till")

	// Odd limits are shown exactly, and stay as they are when another is saved.
	f.limit("archive", admin.MailboxLimits{MaxAgeMS: 100_000_000, MaxBytes: 100_000})
	f.open("/mailboxes/archive")
	f.tab.Click("Settings")
	f.tab.WaitForText("reaches no limit")
	const shown = `[...document.querySelectorAll("dialog [name^=max_]")].map((f) => f.selectedOptions?.[0].text ?? f.value).join(" ")`
	if got := Eval[string](f.tab, shown); got != "100000 seconds 2000000 100000 bytes" {
		t.Errorf("the limits are shown as %q", got)
	}
	f.tab.Fill("max_age_ms", "0.001")
	f.tab.Fill("max_bytes", "9")
	f.tab.Fill("max_messages", "10")
	f.tab.WaitForText("The oldest of 30 waiting messages", "will be parked", "It holds 30 messages, so every post will be refused", "B, so every post")
	f.tab.Screenshot("mailbox-settings-warnings.png")
	f.tab.Fill("max_age_ms", "100000")
	f.tab.Fill("max_bytes", "100000")
	f.tab.Fill("max_messages", "1000")
	f.tab.WaitForText("reaches no limit")
	f.tab.Click("Save")
	f.tab.WaitForText("Saved the settings of archive")
	if box, err := f.Admin().Mailbox(f.ctx(), "archive"); err != nil || box.Limits.MaxMessages != 1000 || box.Limits.MaxAgeMS != 100_000_000 || box.Limits.MaxBytes != 100_000 {
		t.Errorf("the limits are %+v: %v", box.Limits, err)
	}

	f.open("/endpoints?app=till", "full 1")
	f.open("/apps/mail", "Mailbox 2 full")
	f.open("/mailboxes/till", "1 message for endpoints")
	f.open("/mailboxes", "3 mailboxes")
	f.tab.WaitUntil(`document.querySelector("tbody tr[data-key=mail]:first-child [data-title='Refused attempts']").textContent === "3"`)
	f.tab.Screenshot("mailboxes-full.png")
	f.open("/mailboxes/mail", "Posts were refused", "Refused 3 attempts to post", "no instance provides this service")
	f.tab.Screenshot("mailbox-full.png")
	_, err := f.Admin().AddBans(f.ctx(), admin.Ban{App: "mail"})
	rig.Must(t, err)
	f.see("The app is banned")
	f.tab.Click("Delete all")
	f.tab.Click("Delete for good")
	f.tab.WaitForText("No message is waiting")
	f.tab.WaitForNoText("Posts were refused")
}
