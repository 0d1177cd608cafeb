package tea

import (
	"fmt"
	"os"
	"testing"
)

func TestHot(t *testing.T) { Brew(true) }

func TestFlaky(t *testing.T) {
	if os.Mkdir("tried", 0o700) == nil {
		t.Fatal("only the first time")
	}
	Brew(false)
}

func ExampleBrew() {
	fmt.Println("coffee")
	// Output: tea
}

func FuzzBrew(f *testing.F) {
	f.Add(1)
	f.Fuzz(func(t *testing.T, _ int) { t.Fatal("cold") })
}
