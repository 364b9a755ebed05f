package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/names"
)

// A labelsValue takes labels as NAME=VALUE, separated by commas or given one flag at a time.
type labelsValue struct {
	p     *map[string]string
	check func(map[string]string) error
}

// labelVar declares --label, for the labels of a session.
func labelVar(flags *pflag.FlagSet, p *map[string]string, usage string) {
	flags.Var(labelsValue{p, names.CheckLabels}, "label", usage)
}

// callerLabelUsage is the usage of --label in a command that only makes calls.
const callerLabelUsage = "describe this caller as `name=value`; with zone=NAME it prefers the instances in that zone"

// selectVar declares --select, which only the command line can set.
func selectVar(flags *pflag.FlagSet, p *map[string]string) {
	flags.Var(labelsValue{p, names.CheckSelector}, "select", "use only the instances with the label `name=value`; may be repeated")
	commandLineOnly(flags, "select")
}

func (v labelsValue) Type() string   { return "labels" }
func (v labelsValue) String() string { return names.FormatLabels(*v.p) }

func (v labelsValue) Set(text string) error {
	if len(*v.p) > 0 {
		text = v.String() + "," + text // so that a second value for a name is refused
	}
	labels, err := names.ParseLabels(text)
	if err != nil {
		return err
	}
	*v.p = labels
	return v.check(labels)
}

// These three make it a pflag.SliceValue, so that the settings file may give a list.

func (v labelsValue) Append(text string) error { return v.Set(text) }
func (v labelsValue) GetSlice() []string {
	return strings.Fields(strings.ReplaceAll(v.String(), ",", " "))
}

func (v labelsValue) Replace(labels []string) error {
	*v.p = nil
	return v.Set(strings.Join(labels, ","))
}

// checkSelector refuses --select for a target whose instance is not the router's to choose.
func checkSelector(selector map[string]string, address string, instance int) error {
	switch {
	case len(selector) == 0:
		return nil
	case isEndpoint(address):
		return usagef("--select chooses among an app's instances, so it cannot go with an endpoint")
	case instance != 0:
		return usagef("give either --select or --instance, not both")
	}
	return nil
}

func selectOptions(selector map[string]string) (options []client.CallOption) {
	for name, value := range selector {
		options = append(options, client.Select(name, value))
	}
	return options
}
