package cli

import (
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/soetest"
)

func TestLabelsAreGivenSelectedAndShown(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	operator := adminShell(t, c)
	billing, shop := operator.as(c.AddApp("billing")), operator.as(c.AddApp("shop", "billing"))
	billing.with("SOE_LABEL", "version=1, zone=a").start("provide", "charge", "--echo").stderr.waitFor(t, "Providing")
	settings := tempFile(t, "label: [version=2, zone=b]\nslow-start: 1h\nstandby: yes\n")
	billing.start("provide", "charge", "--echo", "--config", settings).stderr.waitFor(t, "Providing")

	shop.ok("call", "billing", "charge", "--select", "version=2", "--select", "zone=b")
	shop.ok("send", "billing", "charge", "--select", "version=2")
	shop.withStdin("a\nb\n").ok("send", "billing", "charge", "--select", "version=2", "--durable", "--lines")
	shop.ok("call", "billing", "charge", "--label", "zone=a")
	shop.start("call", "billing", "charge", "--select", "version=3").exits(exitNotFound, "labels of its instances")
	var app admin.AppStatus
	eventually(t, "all have run", func() bool {
		app = asJSON[admin.AppStatus](operator, "app", "show", "billing")
		return app.Instances[0].Calls+app.Instances[1].Calls == 5
	})
	if second := app.Instances[1]; second.Calls != 4 || names.FormatLabels(second.Labels) != "version=2,zone=b" {
		t.Errorf("the instances are %+v", app.Instances)
	}
	contains(t, operator.ok("app", "show", "billing"), "standby; slow start", "version=1,zone=a", "LABEL", "zone=b")
	contains(t, operator.ok("session", "list", "--app", "billing"), "version=2,zone=b")

	for want, args := range map[string][]string{
		"NAME=VALUE":       {"provide", "charge", "--echo", "--label", "version"},
		"two values":       {"provide", "charge", "--echo", "--label", "v=1", "--label", "v=2"},
		"from 1s to 1h":    {"provide", "charge", "--echo", "--slow-start", "2h"},
		"not for an":       {"provide", "charge", "--echo", "--standby", "--app", "ada@billing"},
		"--select or":      {"call", "billing", "charge", "--select", "v=1", "--instance", "1"},
		"with an endpoint": {"forward", "ada@billing", "db", "--stdio", "--select", "v=1"},
		"the limit is 8":   {"send", "billing", "charge", "--select", "a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1"},
	} {
		billing.start(args...).exits(exitUsage, want)
	}
}
