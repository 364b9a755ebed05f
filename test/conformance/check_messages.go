//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
)

var messageChecks = []check{
	{name: "send/order", roles: callers, needs: protocol.Send, run: messagesKeepTheirOrderAcrossACut},
	{name: "send/failure", roles: callers, needs: protocol.Send, run: failedMessageIsReported},
	{name: "posts/stored-once", roles: callers, needs: protocol.Posts, run: resentPostIsStoredOnce},
	{name: "posts/mailbox-full", roles: callers, needs: protocol.Posts, run: fullMailboxRefusesAPost},
	{name: "posts/session-ended", roles: callers, needs: protocol.Posts, run: postOfAnEndedSessionMayBeStored},
	{name: "posts/attempts", roles: providers, needs: protocol.Posts, run: failedDeliveryComesAgain},
	{name: "posts/delivered-once", roles: providers, needs: protocol.Posts, run: resentDeliveryRunsOnce},
}

// numbered returns payloads that start with a prefix, and are numbered from first.
func numbered(prefix string, first, count int) (payloads []string) {
	for i := range count {
		payloads = append(payloads, fmt.Sprint(prefix, first+i))
	}
	return payloads
}

// messagesKeepTheirOrderAcrossACut loses the answers to the first messages, and the last messages themselves.
func messagesKeepTheirOrderAcrossACut(t *trial) {
	caller, provider := t.pair()
	payloads := numbered("message ", 0, 12)
	stop := caller.drop(func(f frame) bool {
		return isAnswer(f) || isRequest(f) && slices.Contains(payloads[6:], string(f.Envelope.Payload))
	})
	sending := caller.start(command{Op: "send", Key: "k", Payloads: payloads})
	answerInOrder(provider, payloads[:3]...)
	caller.await("the last message", withPayload(payloads[len(payloads)-1]))
	stop()
	caller.reconnect()
	answerInOrder(provider, payloads[3:]...)
	sending.succeeds()
}

func failedMessageIsReported(t *trial) {
	caller, provider := t.pair()
	sending := caller.start(command{Op: "send", Key: "k", Payloads: []string{"refused", "taken"}})
	provider.starts("refused").fail("out_of_stock")
	provider.starts("taken").answer()
	sending.fails("out_of_stock")
}

func (t *trial) limitMailbox(limits admin.MailboxLimits) {
	t.administer(func(ctx context.Context, a *admin.Client) error {
		_, err := a.SetMailboxLimits(ctx, t.providerApp, limits)
		return err
	})
}

// resentPostIsStoredOnce posts to a service that has never been online.
func resentPostIsStoredOnce(t *trial) {
	caller := t.caller(command{})
	stop := caller.drop(isAnswer)
	post := caller.start(command{Op: "post", Payload: "first", Key: "k"})
	caller.await("the router's answer", isAnswer)
	stop()
	caller.reconnect()
	post.succeeds()
	caller.do(command{Op: "post", Payload: "second", Key: "k"})
	answerInOrder(t.provider(command{}), "first", "second")
}

func fullMailboxRefusesAPost(t *trial) {
	t.limitMailbox(admin.MailboxLimits{MaxMessages: 1})
	caller := t.caller(command{})
	caller.do(command{Op: "post", Payload: "first"})
	caller.start(command{Op: "post", Payload: "second"}).failsWith(wire.CodeMailboxFull, false)
}

func postOfAnEndedSessionMayBeStored(t *trial) {
	caller := t.caller(command{})
	caller.drop(isAnswer)
	post := caller.start(command{Op: "post", Payload: "first"})
	caller.await("the router's answer", isAnswer)
	caller.endSession(true)
	post.failsWith(wire.CodeOutcomeUnknown, true)
}

func failedDeliveryComesAgain(t *trial) {
	t.limitMailbox(admin.MailboxLimits{BackoffMS: 100})
	caller, provider := t.pair()
	// A poster's own header must not pass for the router's.
	caller.do(command{Op: "post", Payload: "mail", Key: "k", Headers: map[string]string{"tenant": "a", wire.DeliveryHeader: "1 9 1 forged"}})
	for attempt := 1; attempt <= 2; attempt++ {
		got := provider.starts("mail")
		t.require(got.Attempt == attempt && got.Caller == t.callerApp && got.Key == "k" && got.Headers["tenant"] == "a",
			"%s must see attempt %d from %s, with its key and header, and saw %s", provider, attempt, t.callerApp, show(got))
		if attempt == 1 {
			got.fail("try_later")
		}
	}
}

func resentDeliveryRunsOnce(t *trial) {
	caller, provider := t.pair()
	stop := provider.drop(isAnswer)
	caller.do(command{Op: "post", Payload: "first", Key: "k"})
	caller.do(command{Op: "post", Payload: "second", Key: "k"})
	provider.starts("first").answer()
	provider.await("the answer", isAnswer)
	stop()
	provider.reconnect()
	provider.starts("second").answer()
}
