package cli

import (
	"fmt"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/adminapi"
)

// A splitValue is a split such as version=2:5, or "none". *p stays nil until it is set.
type splitValue struct{ p **admin.Split }

func (v splitValue) Type() string { return "split" }

func (v splitValue) String() string {
	if *v.p == nil {
		return ""
	}
	return splitText(*v.p)
}

func (v splitValue) Set(text string) error {
	if *v.p != nil {
		return fmt.Errorf("an app has one split, and %s was given already", v)
	}
	split, err := adminapi.ParseSplit(text)
	*v.p = (*admin.Split)(&split)
	return err
}

func splitText(s *admin.Split) string { return (*adminapi.Split)(s).Text() }
