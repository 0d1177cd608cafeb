package a

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// note appends a line to the file by which the runner's test knows what has run.
func note(line string) {
	file, _ := os.OpenFile("../ran", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	defer file.Close()
	fmt.Fprintln(file, line)
}

func TestMain(m *testing.M) {
	note("set-up")
	code := m.Run()
	if os.Getenv("BAD_TEARDOWN") != "" {
		fmt.Println("the teardown has failed")
		code = 1
	}
	os.Exit(code)
}

func kubectl(t *testing.T, line string) {
	if output, err := exec.Command("kubectl", strings.Fields(line)...).CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
}

func TestReaches(t *testing.T) {
	note("reaches " + os.Getenv("LEVEL"))
	kubectl(t, "get namespaces")
}

func TestSubtest(t *testing.T) {
	kubectl(t, fmt.Sprint("create namespace theirs-", os.Getpid()))
	kubectl(t, fmt.Sprint("create deployment web --image=web --namespace=theirs-", os.Getpid()))
	time.Sleep(time.Second)
	t.Run("good", func(t *testing.T) {})
	t.Run("bad", func(t *testing.T) { t.Error("wanted 2 replicas") })
}

func TestFlaky(t *testing.T) {
	if os.Mkdir("../tried", 0o700) == nil {
		t.Fatal("only the first time")
	}
}

func TestSkips(t *testing.T) { t.Skip("no bucket") }

func TestGated(t *testing.T) { note("gated") }

func TestTwin(t *testing.T) { note("twin") }

func TestCrashesTheOperator(t *testing.T) {
	time.Sleep(time.Second)
	_ = os.WriteFile("../die", nil, 0o600)
	time.Sleep(time.Second)
}

func TestExits(t *testing.T) { os.Exit(3) }

func TestNeverReached(t *testing.T) {}
