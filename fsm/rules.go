package fsm

import (
	"fmt"
	"strconv"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/names"
)

// This file has the parts of an AppSpec that need Level1: its split, the settings of its
// mailbox, and patterns for apps in its MayCall. PutMailbox changes those settings by themselves.

// checkRules refuses those parts if they are wrong, or if the level is too low for them.
func (spec AppSpec) checkRules(level Level) error {
	patterns := names.CountAppPatterns(spec.MayCall)
	switch s := spec.Split; {
	case level < Level1 && (patterns > 0 || s != nil || spec.hasMailboxLimits()):
		return refuse(CodeUnavailable, "app %q: a split, a mailbox's settings and patterns for apps work once every node of the cluster has been upgraded", spec.Name)
	case patterns > names.MaxAppPatterns:
		return refuse(CodeLimit, "app %q: may_call has %d patterns for apps; the limit is %d", spec.Name, patterns, names.MaxAppPatterns)
	case s == nil || *s == Split{}:
		return nil
	case s.Share < 0 || s.Share > WholeShare:
		return refuse(CodeBadRequest, "app %q: the split's share, %d, is not between 0 and %d", spec.Name, s.Share, WholeShare)
	default:
		return badRequest(names.CheckLabel(s.Label, s.Value))
	}
}

func (spec AppSpec) hasMailboxLimits() bool {
	return spec.Mailbox != mailbox.Limits{} || spec.EndpointMailbox != mailbox.Limits{}
}

// describeRules names the split and the mailbox's settings that an admin has changed. The
// latter count as changed whenever they are given: a node's mailboxes may be ahead of the
// rest of its state, so the audit record must not depend on them.
func describeRules(old, split *Split, spec AppSpec) (parts []string) {
	switch {
	case old == split || old != nil && split != nil && *old == *split:
	case split == nil:
		parts = append(parts, "no split"+formerly(old.describe()))
	case old == nil:
		parts = append(parts, "split "+split.describe())
	default:
		parts = append(parts, "split "+split.describe()+formerly(old.describe()))
	}
	if text := spec.Mailbox.Describe(); text != "" {
		parts = append(parts, "mailbox ("+text+")")
	}
	if text := spec.EndpointMailbox.Describe(); text != "" {
		parts = append(parts, "endpoints' queues ("+text+")")
	}
	return parts
}

// describe returns the split as LABEL=VALUE:PERCENT, for the audit record.
func (s Split) describe() string {
	return fmt.Sprintf("%s=%s:%s", s.Label, s.Value, strconv.FormatFloat(float64(s.Share)/100, 'f', -1, 64))
}

// planMailbox adds the spec's settings to the command that the mailboxes get once the transaction has succeeded.
func (t *transaction) planMailbox(app uint16, spec AppSpec) {
	if spec.Mailbox != (mailbox.Limits{}) {
		t.mailCommand = spec.Mailbox.Append(t.mailCommand, app)
	}
	if spec.EndpointMailbox != (mailbox.Limits{}) {
		t.mailCommand = spec.EndpointMailbox.AppendEndpoint(t.mailCommand, app, "", false)
	}
}

func (t *transaction) putMailbox(c *PutMailbox) error {
	if err := t.CheckVersion(c.App, c.IfVersion); err != nil {
		return err
	}
	app := *t.App(c.App)
	switch c.Endpoint {
	case "":
		t.mailCommand = c.Limits.Append(nil, app.ID)
	case names.AllEndpoints:
		t.mailCommand = c.Limits.AppendEndpoint(nil, app.ID, "", c.Reset)
	default:
		// The mailboxes would take a bad name for damage, and stop the node.
		if err := badRequest(names.CheckEndpoint(c.Endpoint)); err != nil {
			return err
		}
		t.mailCommand = c.Limits.AppendEndpoint(nil, app.ID, c.Endpoint, c.Reset)
	}
	t.advanceVersion(&app)
	t.changeApp(&app)
	return nil
}
