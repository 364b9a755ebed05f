package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/soe-router/soe/cmd/soe/internal/yamlfile"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/textfile"
)

const (
	maxSettingsFile = 1 << 20
	maxSecretFile   = 64 << 10

	// The annotations of a flag.
	annotationSecret          = "soe_secret"
	annotationCommandLineOnly = "soe_command_line_only"
)

// secretVar declares --name and --name-file. Either ends up in p.
func secretVar(flags *pflag.FlagSet, p *string, name, usage string) {
	flags.StringVar(p, name, "", usage)
	flags.String(name+"-file", "", "read --"+name+" from this `file`")
	flags.Lookup(name).Annotations = map[string][]string{annotationSecret: nil}
}

// commandLineOnly stops flags from being set by the environment or the settings file. It
// is for flags that choose what a command acts on: the SOE_APP that someone logs in with
// must never become the app that "ban add" bans.
func commandLineOnly(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flags.Lookup(name).Annotations = map[string][]string{annotationCommandLineOnly: nil}
	}
}

func hasAnnotation(f *pflag.Flag, annotation string) bool {
	_, ok := f.Annotations[annotation]
	return ok
}

// wasTyped reports whether the command line itself has a flag, or its -file form.
func wasTyped(flags *pflag.FlagSet, name string) (typed bool) {
	flags.Visit(func(f *pflag.Flag) { typed = typed || f.Name == name || f.Name == name+"-file" })
	return typed
}

// settable reports whether the environment and the settings file may set f.
func settable(f *pflag.Flag) bool {
	return !hasAnnotation(f, annotationCommandLineOnly) && !hasAnnotation(f, cobra.FlagSetByCobraAnnotation)
}

func envName(flag string) string {
	return "SOE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// A layer is a source of settings. It sets f if it has a value for it.
type layer func(f *pflag.Flag) error

// applySettings fills the flags that the command line left alone, from the
// environment and then from the settings file. Afterwards Changed says whether
// the user gave a flag in any way.
func (c *cli) applySettings(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if err := applyLayer(flags, c.environment); err != nil {
		return err
	}
	if c.settingsFile != "" {
		file, err := readSettings(c.settingsFile, settingNames(cmd.Root()))
		if err != nil {
			return err
		}
		c.settings = file
		if err := applyLayer(flags, fileLayer(file)); err != nil {
			return fmt.Errorf("%s: %w", c.settingsFile, err)
		}
	}
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if hasAnnotation(f, annotationSecret) {
			errs = append(errs, loadSecret(f, flags.Lookup(f.Name+"-file")))
		}
	})
	return errors.Join(errs...)
}

// applyLayer calls set for each flag that no higher layer has given. A secret and its
// -file form are one setting, so if a higher layer gave either, both are skipped.
func applyLayer(flags *pflag.FlagSet, set layer) error {
	given := map[string]bool{}
	flags.VisitAll(func(f *pflag.Flag) {
		if hasAnnotation(f, annotationSecret) && (f.Changed || flags.Changed(f.Name+"-file")) {
			given[f.Name], given[f.Name+"-file"] = true, true
		}
	})
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if settable(f) && !f.Changed && !given[f.Name] {
			errs = append(errs, set(f))
		}
	})
	return errors.Join(errs...)
}

// environment is the layer of SOE_ variables. It looks up only those that are named
// after flags, because Kubernetes defines others, such as SOE_PORT, for a Service named
// soe.
func (c *cli) environment(f *pflag.Flag) error {
	text := strings.TrimSpace(c.Getenv(envName(f.Name)))
	if text == "" {
		return nil
	}
	return setFlag(f, envName(f.Name), text)
}

// readSettings returns the keys of a settings file, which must be among known.
func readSettings(path string, known []string) (map[string]yamlfile.Value, error) {
	text, err := textfile.ReadFile(path, maxSettingsFile)
	if err != nil {
		return nil, fmt.Errorf("reading --config: %w", err)
	}
	file, err := parseSettings(text, known)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func parseSettings(text []byte, known []string) (map[string]yamlfile.Value, error) {
	doc, err := yamlfile.Parse(text, maxSettingsFile)
	if err != nil {
		return nil, err
	}
	return doc.Fields(known)
}

// fileLayer returns the layer of some keys of the settings file.
func fileLayer(fields map[string]yamlfile.Value) layer {
	return func(f *pflag.Flag) error {
		field, ok := fields[f.Name]
		if !ok {
			return nil
		}
		if _, repeats := f.Value.(pflag.SliceValue); !repeats {
			if _, err := field.Text(f.Name); err != nil {
				return err
			}
		}
		texts, err := field.Texts(f.Name)
		if err != nil {
			return err
		}
		for _, text := range texts {
			if err := setFlag(f, f.Name, text); err != nil {
				return field.Errorf("%w", err)
			}
		}
		return nil
	}
}

// settingNames lists the flags and the lists of services of all commands, since one
// file may serve several.
func settingNames(root *cobra.Command) []string {
	names := map[string]bool{}
	eachFlag(root, func(_ *cobra.Command, f *pflag.Flag) {
		if settable(f) && !f.Hidden && f.Name != "config" {
			names[f.Name] = true
		}
	})
	for _, cmd := range root.Commands() {
		if _, ok := cmd.Annotations[annotationServiceList]; ok {
			names[cmd.Name()] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// eachFlag visits the flags of cmd and of all the commands below it.
func eachFlag(cmd *cobra.Command, visit func(*cobra.Command, *pflag.Flag)) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { visit(cmd, f) })
	for _, sub := range cmd.Commands() {
		eachFlag(sub, visit)
	}
}

// setFlag sets f from text. source names the variable or the key in an error.
func setFlag(f *pflag.Flag, source, text string) error {
	if f.Value.Type() == "bool" {
		switch strings.ToLower(text) {
		case "yes", "on":
			text = "true"
		case "no", "off":
			text = "false"
		}
	}
	if err := f.Value.Set(text); err != nil {
		return badValue(f, source, text, err)
	}
	f.Changed = true
	return nil
}

// badValue returns the error for a value that a flag refused. It replaces strconv's
// messages with what the flag accepts.
func badValue(f *pflag.Flag, source, text string, cause error) error {
	switch f.Value.Type() {
	case "bool":
		cause = errors.New("use true or false")
	case "int", "uint16":
		cause = errors.New("use a whole number in range")
	}
	return fmt.Errorf("%s cannot be %s: %w", source, excerpt.Quote(text), cause)
}

// loadSecret leaves the secret in f, reading it from the file flag if that is set.
// Surrounding space is always dropped, so a file and a variable made from that file give
// the same key.
func loadSecret(f, file *pflag.Flag) error {
	secret := strings.TrimSpace(f.Value.String())
	if path := file.Value.String(); path != "" {
		if secret != "" {
			return fmt.Errorf("both --%s and --%s are set; keep one", f.Name, file.Name)
		}
		var err error
		secret, err = readSecret(file.Name, path)
		if err != nil {
			return err
		}
	}
	return f.Value.Set(secret)
}

// readSecret reads the file that a flag names, which holds one key, or the table in which
// "soe app add" or "soe app rotate-key" has printed it.
func readSecret(flag, path string) (string, error) {
	text, err := textfile.ReadFile(path, maxSecretFile)
	if err != nil {
		return "", fmt.Errorf("reading --%s: %w", flag, err)
	}
	secret := strings.TrimSpace(string(text))
	if cells := strings.Fields(secret); len(cells) == 6 && slices.Equal(cells[:3], []string{"NAME", "ID", "KEY"}) && strings.Count(secret, "\n") == 1 {
		secret = cells[5]
	}
	switch {
	case secret == "" && flag == "key-file": // the cluster or an app's key makes such a key
		return "", fmt.Errorf("--%s: %s is empty", flag, path)
	case secret == "":
		return "", fmt.Errorf("--%s: %s is empty; \"soe keygen\" prints a key", flag, path)
	case strings.ContainsAny(secret, "\r\n\x00"):
		return "", fmt.Errorf("--%s: %s must hold the key alone, as one line of text", flag, path)
	}
	return secret, nil
}

// missing is the error for a setting that a command cannot do without.
func missing(flag, what string) error {
	return usagef("%s is missing: pass --%s or set %s", what, flag, envName(flag))
}

// missingSecret is missing for a flag that was declared by secretVar.
func missingSecret(flag, what string) error {
	return usagef("%s is missing: pass --%s or --%[2]s-file, or set %s", what, flag, envName(flag))
}
