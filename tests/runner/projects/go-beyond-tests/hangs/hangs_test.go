package hangs

import (
	"testing"
	"time"
)

func TestHangs(t *testing.T) {
	for range 400 {
		go time.Sleep(time.Hour)
	}
	time.Sleep(time.Hour)
}
