apiVersion: kuttl.dev/v1beta1
kind: TestStep
apply:
  - ../../../config/samples/notes_v1alpha1_note.yaml
