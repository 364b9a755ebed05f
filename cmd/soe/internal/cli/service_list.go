package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/cmd/soe/internal/yamlfile"
)

const (
	// annotationServiceList marks a command that can take a list of services from the
	// settings file, under the command's name.
	annotationServiceList = "soe_service_list"

	// maxListedServices bounds such a list.
	maxListedServices = 256
)

// A serviceEntry is one entry of a list of services. Its keys are read as flags, so that a
// flag of a service is declared once for the command line and the file.
type serviceEntry struct {
	value yamlfile.Value
	flags *pflag.FlagSet // empty until its user declares the keys
}

// eachListedService calls add for each entry in the list of cmd. declare declares the
// flags of a single service, which cannot be given together with a list.
func (c *cli) eachListedService(cmd *cobra.Command, declare func(*pflag.FlagSet), add func(serviceEntry) error) error {
	list, listed := c.settings[cmd.Name()]
	if !listed || len(list.Items()) == 0 {
		return usagef("name a service, or list some under %q in the --config file: %s", cmd.Name(), cmd.UseLine())
	}
	single := pflag.NewFlagSet("", pflag.ContinueOnError)
	declare(single)
	for _, name := range flagNames(single) {
		if cmd.Flags().Changed(name) {
			return usagef("--%s is for one service: name that service, or put %q into its entry in %s", name, name, c.settingsFile)
		}
	}
	if list.IsList() && list.Len() > maxListedServices {
		return usagef("%s: %w", c.settingsFile, list.Errorf("this list has %d services; the limit is %d", list.Len(), maxListedServices))
	}
	for _, item := range list.Items() {
		if err := add(serviceEntry{item, pflag.NewFlagSet("", pflag.ContinueOnError)}); err != nil {
			return usagef("%s: %w", c.settingsFile, err)
		}
	}
	return nil
}

// parse sets the entry's flags from its keys, of which the required ones must be there.
func (e serviceEntry) parse(required ...string) error {
	fields, err := e.value.Fields(flagNames(e.flags))
	if err != nil {
		return err
	}
	for _, name := range required {
		if _, ok := fields[name]; !ok {
			return e.locate(fmt.Errorf("this entry has no %q", name))
		}
	}
	set := fileLayer(fields)
	for _, name := range flagNames(e.flags) {
		if err := set(e.flags.Lookup(name)); err != nil {
			return err
		}
	}
	return nil
}

// locate adds the entry's line to err, unless that is nil.
func (e serviceEntry) locate(err error) error {
	if err == nil {
		return nil
	}
	return e.value.Errorf("%w", err)
}

func flagNames(flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}
