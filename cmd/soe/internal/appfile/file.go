// Package appfile keeps a cluster's apps in a YAML or JSON file. It exports the app
// registry, and applies a file that someone exported or wrote.
package appfile

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/yamlfile"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/textfile"
)

const (
	maxFileSize = 32 << 20
	// A file over largeFile is parsed under parseMemory, as a limit for the garbage
	// collector. Its tree can take most of that, and the heap would grow to twice as much.
	largeFile   = 2 << 20
	parseMemory = 440 << 20
)

// A File is the exported form of the registry.
type File struct {
	Apps []exportedApp `json:"apps" yaml:"apps"`
}

type exportedApp struct {
	Name            string           `json:"name" yaml:"name"`
	ID              uint16           `json:"id" yaml:"id"`
	PublicKey       string           `json:"public_key" yaml:"public_key"`
	PreviousKey     string           `json:"previous_key,omitempty" yaml:"previous_key,omitempty"`
	PreviousUntil   time.Time        `json:"previous_until,omitzero" yaml:"previous_until,omitempty"`
	MayCall         []string         `json:"may_call" yaml:"may_call,flow"`
	Split           string           `json:"split,omitempty" yaml:"split,omitempty"`
	Mailbox         *exportedMailbox `json:"mailbox,omitempty" yaml:"mailbox,omitempty"`
	EndpointMailbox *exportedMailbox `json:"endpoint_mailbox,omitempty" yaml:"endpoint_mailbox,omitempty"`
}

// fieldNames are the keys that an app may have in a file.
var fieldNames = []string{"name", "id", "public_key", "previous_key", "previous_until", "may_call", "split", "mailbox", "endpoint_mailbox"}

// Export returns all apps but the built-in one.
func Export(ctx context.Context, cluster *admin.Client) (File, error) {
	apps, err := cluster.Apps(ctx)
	file := File{Apps: []exportedApp{}}
	for _, app := range apps {
		if app.Name != names.ConsoleApp {
			file.Apps = append(file.Apps, exportApp(app.App))
		}
	}
	return file, err
}

func exportApp(app admin.App) exportedApp {
	encode := base64.StdEncoding.EncodeToString
	exported := exportedApp{
		Name: app.Name, ID: app.ID, PublicKey: encode(app.PublicKey), PreviousKey: encode(app.PreviousKey), PreviousUntil: app.PreviousUntil,
		// An empty list is written out, since a missing one would keep what the app has.
		MayCall: append([]string{}, app.MayCall...),
		Mailbox: exportMailbox(app.Mailbox), EndpointMailbox: exportMailbox(app.EndpointMailbox),
	}
	if app.Split != nil {
		exported.Split = (*adminapi.Split)(app.Split).Text()
	}
	return exported
}

// WriteYAML writes f as [Read] takes it.
func (f File) WriteYAML(w io.Writer) error {
	enc := yaml.NewEncoder(w)
	enc.SetIndent(2)
	return errors.Join(enc.Encode(f), enc.Close())
}

// Read parses a list of apps in YAML or JSON, either bare or under the key apps.
func Read(r io.Reader) ([]admin.App, error) {
	text, err := textfile.Read(r, maxFileSize)
	if err != nil {
		return nil, err
	}
	if len(text) > largeFile {
		usual := debug.SetMemoryLimit(-1) // A negative argument only reads the limit.
		debug.SetMemoryLimit(min(usual, parseMemory))
		defer debug.SetMemoryLimit(usual)
		defer runtime.GC() // frees the tree before the apps are encoded
	}
	return parse(text)
}

func parse(text []byte) ([]admin.App, error) {
	list, err := yamlfile.Parse(text, maxFileSize)
	if err != nil {
		return nil, err
	}
	if !list.IsList() {
		fields, err := list.Fields([]string{"apps"})
		if err != nil {
			return nil, err
		}
		if _, ok := fields["apps"]; !ok {
			return nil, errors.New(`it lists no apps; put them under "apps:"`)
		}
		list = fields["apps"]
	}
	if list.Len() > names.MaxApps {
		return nil, list.Errorf("this list has %d apps; the registry holds at most %d", list.Len(), names.MaxApps)
	}
	apps, seen := []admin.App{}, map[string]bool{}
	for _, item := range list.Items() {
		app, err := parseApp(item)
		if err != nil {
			return nil, err
		}
		if seen[app.Name] {
			return nil, item.Errorf("app %q is listed twice", app.Name)
		}
		seen[app.Name] = true
		apps = append(apps, app)
	}
	return apps, nil
}

// parseApp reads one app. A field that is left out stays zero, which the cluster takes
// to mean "unchanged".
func parseApp(item yamlfile.Value) (app admin.App, err error) {
	fields, err := item.Fields(fieldNames)
	if err != nil {
		return app, err
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if err := setField(&app, name, fields[name]); err != nil {
			return app, err
		}
	}
	if app.Name == "" {
		return app, item.Errorf("this app has no name")
	}
	// Someone who deletes the last entry under may_call means "none", and not "unchanged".
	if app.MayCall == nil && item.Has("may_call") {
		app.MayCall = []string{}
	}
	// An empty split may be a template's unset variable, and removing it would give a canary a full share.
	if app.Split == nil && item.Has("split") {
		return app, item.Errorf("the split of %s is empty; write %q to remove it", app.Name, adminapi.NoSplit)
	}
	return app, nil
}

// setField parses and checks the value of one key.
func setField(app *admin.App, name string, field yamlfile.Value) (err error) {
	switch name {
	case "may_call":
		app.MayCall, err = parseMayCall(field)
	case "mailbox":
		app.Mailbox, err = parseMailbox(field)
	case "endpoint_mailbox":
		app.EndpointMailbox, err = parseMailbox(field)
	default:
		err = setSingleValue(app, name, field)
	}
	return err
}

func parseMayCall(field yamlfile.Value) ([]string, error) {
	if field.Len() > names.MaxMayCall {
		return nil, field.Errorf("may_call has %d entries; the limit is %d", field.Len(), names.MaxMayCall)
	}
	entries, err := field.Texts("may_call")
	for i, entry := range entries {
		if err := names.CheckMayCall(entry); err != nil {
			return nil, field.Items()[i].Errorf("%w", err)
		}
	}
	return entries, err
}

// setSingleValue is setField for a key that takes neither a list nor a mapping.
func setSingleValue(app *admin.App, name string, field yamlfile.Value) error {
	text, err := field.Text(name)
	if err != nil {
		return err
	}
	switch name {
	case "name":
		app.Name, err = text, names.CheckApp(text)
	case "id":
		id, parseErr := strconv.ParseUint(text, 10, 15)
		app.ID = uint16(id)
		if parseErr != nil || id <= names.ConsoleAppID {
			err = errors.New("it must be a whole number from 2 to 32767")
		}
	case "split":
		var split adminapi.Split
		split, err = adminapi.ParseSplit(text)
		app.Split = (*admin.Split)(&split)
	case "public_key":
		app.PublicKey, err = parseKey(text)
	case "previous_key":
		app.PreviousKey, err = parseKey(text)
	case "previous_until":
		app.PreviousUntil, err = time.Parse(time.RFC3339, text)
		if err != nil {
			err = errors.New("it must be a time such as 2030-01-31T12:00:00Z")
		}
	}
	if err != nil {
		return field.Errorf("%s: %w", name, err)
	}
	return nil
}

// parseKey decodes a public key. Its error omits the text, which may be the app's secret
// key by mistake.
func parseKey(text string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(key) != ed25519.PublicKeySize {
		return nil, errors.New(`it must be 32 bytes in base64, as in "soe keygen -o json"; the app's own key does not belong here`)
	}
	return key, nil
}
