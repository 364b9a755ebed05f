package fsm

import (
	"errors"
	"fmt"
	"testing"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/names"
)

func TestAnAppsRulesNeedTheLevelAndAreChecked(t *testing.T) {
	s := New()
	apply := func(c Command) (code string) {
		data, err := Encode(c)
		if err == nil {
			_, err = s.Apply(s.Snapshot().Index()+1, 1, data)
		}
		if refusal, ok := errors.AsType[*Error](err); ok {
			return refusal.Code
		} else if err != nil {
			t.Fatal(err)
		}
		return ""
	}
	put := func(spec AppSpec) string {
		spec.Name, spec.PublicKey = "billing", make([]byte, 32)
		return apply(Command{PutApps: &PutApps{Apps: []AppSpec{spec}}})
	}
	split := Split{"version", "2", 500}
	rules := []AppSpec{{Split: &split}, {MayCall: []string{"shop-*"}}, {Mailbox: mailbox.Limits{Attempts: 5}}, {EndpointMailbox: mailbox.Limits{Age: 9}}}
	for _, want := range []string{CodeUnavailable, ""} {
		for _, spec := range rules {
			if got := put(spec); got != want {
				t.Errorf("%+v gave %q at level %d", spec, got, s.Snapshot().Level())
			}
		}
		apply(Command{RaiseLevel: &RaiseLevel{To: Level1}})
	}
	app := s.Snapshot().App("billing")
	if limits := s.Mail().EndpointLimits(app.ID, "ada"); *app.Split != split || limits.Attempts != 5 || limits.Age != 9 {
		t.Errorf("the app is %+v, and its endpoints have %+v", app, limits)
	}

	var patterns []string
	for i := range names.MaxAppPatterns + 1 {
		patterns = append(patterns, fmt.Sprint(i, "*"))
	}
	if put(AppSpec{MayCall: patterns}) != CodeLimit || put(AppSpec{MayCall: patterns[1:]}) != "" {
		t.Error("the limit on patterns does not hold")
	}
	for _, bad := range []Split{{"version", "2", WholeShare + 1}, {"", "2", 1}, {"version", "", 1}} {
		if got := put(AppSpec{Split: &bad}); got != CodeBadRequest {
			t.Errorf("%+v gave %q", bad, got)
		}
	}
}
