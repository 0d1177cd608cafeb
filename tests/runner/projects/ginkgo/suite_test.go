package theirs

import (
	"os"
	"testing"

	. "github.com/onsi/ginkgo/v2"
)

func TestSuite(t *testing.T) { RunSpecs(t, "their suite (e2e)") }

var _ = BeforeSuite(func() {
	if os.Getenv("BAD_SET_UP") != "" {
		Fail("no bucket")
	}
})

var _ = Describe("a cluster", func() {
	It("starts", func() {})
	It("starts [slowly]", func() { Fail("it is not selected") })
	It("skips", func() { Skip("not today") })
	PIt("is pending")
	It("is filtered", Label("off"), func() { Fail("it is filtered out") })
	Context("in order", Ordered, func() {
		It("is flaky", func() {
			if os.Mkdir("tried", 0o700) == nil {
				Fail("only the first time")
			}
		})
		It("comes later", func() { Fail("it was reached") })
	})
})
