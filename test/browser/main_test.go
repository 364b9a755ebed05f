//go:build browser

package browser

import (
	"os"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m.Run)) }
