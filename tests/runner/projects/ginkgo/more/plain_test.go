package more

import "testing"

func TestPlain(t *testing.T) {}
