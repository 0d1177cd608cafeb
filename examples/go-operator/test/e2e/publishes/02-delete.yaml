apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: notes.example.com/v1alpha1, kind: Note, name: hello}
