package cli

import (
	"os"
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestTheManualNamesEveryFlag(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/reference/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	eachFlag((&cli{}).root(), func(cmd *cobra.Command, f *pflag.Flag) {
		if secret := cmd.Flags().Lookup(regexp.MustCompile(`-file$`).ReplaceAllString(f.Name, "")); secret != nil && hasAnnotation(secret, annotationSecret) {
			f = secret
		}
		byCobra := cmd.HasParent() && cmd.Parent().Name() == "completion"
		if !f.Hidden && !byCobra && !regexp.MustCompile(`--`+f.Name+`[^a-z-]`).Match(manual) {
			t.Errorf("docs/reference/cli.md does not mention %s --%s", cmd.CommandPath(), f.Name)
		}
	})
}
