package features

import (
	"fmt"
	"os"
	"testing"
)

func TestMain(*testing.M) {
	fmt.Println("3 scenarios have failed")
	os.Exit(1)
}
