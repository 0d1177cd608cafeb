// A very small operator, for kind-e2e to test with kuttl folders.
package main

import (
	"errors"
	"flag"
	"log"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"

	notes "example.com/go-operator/api/v1alpha1"
	"example.com/go-operator/internal/controller"
	webhook "example.com/go-operator/internal/webhook/v1alpha1"
)

func main() {
	delay := flag.Duration("start-delay", 0, "how long the pod is ready before its webhook listens; for tests")
	flag.Parse()
	time.Sleep(*delay)

	ctrl.SetLogger(funcr.New(func(prefix, fields string) { log.Println(prefix, fields) }, funcr.Options{}))
	notes.AddToScheme(scheme.Scheme)
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
	if err == nil {
		err = errors.Join(controller.Register(manager), webhook.Register(manager))
	}
	if err == nil {
		err = manager.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}
