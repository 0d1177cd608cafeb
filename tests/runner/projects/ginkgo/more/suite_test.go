package more

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/reporters"
)

func TestSuite(t *testing.T) { RunSpecs(t, "more") }

var _ = ReportAfterSuite("its own report", func(report Report) {
	_ = reporters.GenerateJUnitReport(report, "from-code.xml")
})

var _ = Describe("a teapot", Ordered, func() {
	children := 0
	It("gets a child", func() { children++ })
	It("is washed", func() {})
	It("leaves no child", func() {
		if children != 0 {
			Fail("a child is left")
		}
	})
})

var attempts = 0

var _ = It("is tried twice", FlakeAttempts(2), func() {
	if attempts++; attempts == 1 {
		Fail("only the first time")
	}
})

var _ = It("times out", SpecTimeout(10*time.Millisecond), func(ctx context.Context) { <-ctx.Done() })

var _ = It("panics", func() { panic("spilt") })

var _ = PIt("is not written yet")

var _ = Describe("with a cluster", func() {
	if os.Getenv("HIDDEN_SPEC") != "" && os.Getenv("KUBECONFIG") != os.DevNull {
		It("cannot be listed", func() { Fail("a hidden bug") })
	}
})
