// Package controller keeps a ConfigMap for each Note.
package controller

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	notes "example.com/go-operator/api/v1alpha1"
)

type reconciler struct {
	client.Client
}

// Register adds the controller to a manager.
func Register(manager ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(manager).
		For(&notes.Note{}).
		Owns(&corev1.ConfigMap{}).
		Complete(reconciler{manager.GetClient()})
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var note notes.Note
	if err := r.Get(ctx, request.NamespacedName, &note); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !note.DeletionTimestamp.IsZero() {
		return ctrl.Result{}, nil
	}
	published := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: note.Name, Namespace: note.Namespace}}
	fill := func() error {
		published.Data = map[string]string{"text": note.Spec.Text}
		return ctrl.SetControllerReference(&note, &published, r.Scheme())
	}
	if _, err := ctrl.CreateOrUpdate(ctx, r.Client, &published, fill); err != nil {
		return ctrl.Result{}, err
	}
	note.Status = notes.NoteStatus{ObservedGeneration: note.Generation, Words: len(strings.Fields(note.Spec.Text))}
	return ctrl.Result{}, r.Status().Update(ctx, &note)
}
