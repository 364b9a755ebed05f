package admin

import (
	"cmp"
	"math"
	"strings"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

// This file converts an app's settings between the admin API and the replicated state.

// checkLevel refuses a request that needs a feature, while a node may be of the first
// release. That node would ignore the new fields of the command, and its state would differ.
func (r *request) checkLevel(feature string) error {
	if feature != "" && r.Leader.State().Level() < fsm.Level1 {
		return wire.Errorf(wire.CodeUnavailable, "this setting works once every node of the cluster has been upgraded")
	}
	return nil
}

func appSpec(app adminapi.App) (fsm.AppSpec, error) {
	spec := fsm.AppSpec{
		Name: app.Name, ID: app.ID, PublicKey: app.PublicKey, PreviousKey: app.PreviousKey, PreviousUntil: app.PreviousUntil,
		MayCall: app.MayCall, Mailbox: storedLimits(app.Mailbox), EndpointMailbox: storedLimits(app.EndpointMailbox),
	}
	err := cmp.Or(app.Mailbox.Check(), app.EndpointMailbox.Check())
	if s := app.Split; s != nil {
		name, value, _ := strings.Cut(s.Label, "=")
		spec.Split = &fsm.Split{Label: name, Value: value, Share: int(math.Round(100 * s.Percent))}
		err = cmp.Or(err, s.Check())
	}
	if err != nil {
		return spec, wire.Errorf(wire.CodeBadRequest, "app %s: %v", excerpt.Quote(app.Name), err)
	}
	return spec, nil
}

// describeRules adds an app's split, and the settings of its mailbox that are not the defaults.
// A client may write those back, so they are left out while that would be refused.
func (r *request) describeRules(described *adminapi.App, app *fsm.App) {
	if s := app.Split; s != nil {
		described.Split = &adminapi.Split{Label: s.Label + "=" + s.Value, Percent: float64(s.Share) / 100}
	}
	if r.Leader.State().Level() < fsm.Level1 {
		return
	}
	own, endpoints := r.Mail.ChangedLimits(app.ID)
	if own != (mailbox.Limits{}) {
		described.Mailbox = new(describeLimits(own))
	}
	if endpoints != (mailbox.Limits{}) {
		described.EndpointMailbox = new(describeLimits(endpoints))
	}
}

// storedLimits takes nil for no change. The limits must have passed their Check.
func storedLimits(l *adminapi.MailboxLimits) mailbox.Limits {
	if l == nil {
		return mailbox.Limits{}
	}
	limits := mailbox.Limits{
		Messages: l.MaxMessages, Bytes: l.MaxBytes, Age: l.MaxAgeMS, Timeout: l.TimeoutMS, Backoff: l.BackoffMS, Attempts: uint8(l.Attempts),
	}
	switch {
	case l.HoldKey == nil:
	case *l.HoldKey:
		limits.Hold = mailbox.HoldKeys
	default:
		limits.Hold = mailbox.HoldNothing
	}
	return limits
}

// describeLimits is the inverse of storedLimits.
func describeLimits(l mailbox.Limits) adminapi.MailboxLimits {
	limits := adminapi.MailboxLimits{
		MaxMessages: l.Messages, MaxBytes: l.Bytes, MaxAgeMS: l.Age, TimeoutMS: l.Timeout, BackoffMS: l.Backoff, Attempts: int(l.Attempts),
	}
	if l.Hold != 0 {
		limits.HoldKey = new(l.Hold == mailbox.HoldKeys)
	}
	return limits
}

// limitsInForce is describeLimits for all that hold in a mailbox.
func limitsInForce(l mailbox.Limits) adminapi.MailboxLimits {
	limits := describeLimits(l)
	limits.Attempts = l.AttemptCount()
	if l.Hold != mailbox.HoldKeys {
		limits.HoldKey = nil
	}
	return limits
}
