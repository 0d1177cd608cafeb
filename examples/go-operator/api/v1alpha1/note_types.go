// Package v1alpha1 holds the API of notes.example.com.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Note is a text that the operator publishes in a ConfigMap of the same name.
type Note struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              NoteSpec   `json:"spec"`
	Status            NoteStatus `json:"status"`
}

// NoteSpec is what the user wants published.
type NoteSpec struct {
	Text string `json:"text"`
}

// NoteStatus is what has been published.
type NoteStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	Words              int   `json:"words,omitempty"`
}

// NoteList is a list of Notes.
type NoteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Note `json:"items"`
}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "notes.example.com", Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &Note{}, &NoteList{})
	metav1.AddToGroupVersion(scheme, version)
}

// DeepCopyObject needs no generator: only the metadata holds references.
func (note *Note) DeepCopyObject() runtime.Object {
	clone := *note
	note.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	return &clone
}

// DeepCopyObject copies the list with its items.
func (list *NoteList) DeepCopyObject() runtime.Object {
	clone := NoteList{TypeMeta: list.TypeMeta, ListMeta: *list.ListMeta.DeepCopy()}
	for i := range list.Items {
		clone.Items = append(clone.Items, *list.Items[i].DeepCopyObject().(*Note))
	}
	return &clone
}
