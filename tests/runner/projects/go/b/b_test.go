package b

import "testing"

func TestTwin(t *testing.T) {}

func TestReachesToo(t *testing.T) {}
