package admin_test

import (
	"testing"

	"github.com/soe-router/soe/test/testrun"
)

func TestMain(m *testing.M) {
	testrun.Overlap(6)
	m.Run()
}
