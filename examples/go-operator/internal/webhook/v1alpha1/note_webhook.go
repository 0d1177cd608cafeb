// Package v1alpha1 validates Notes.
package v1alpha1

import (
	"context"
	"errors"
	"strings"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	notes "example.com/go-operator/api/v1alpha1"
)

type validator struct{}

// Register adds the webhook to a manager.
func Register(manager ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(manager, &notes.Note{}).WithValidator(validator{}).Complete()
}

func (validator) ValidateCreate(_ context.Context, note *notes.Note) (admission.Warnings, error) {
	if strings.TrimSpace(note.Spec.Text) == "" {
		return nil, errors.New("spec.text must not be blank")
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, _, note *notes.Note) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, note)
}

func (validator) ValidateDelete(context.Context, *notes.Note) (admission.Warnings, error) {
	return nil, nil
}
