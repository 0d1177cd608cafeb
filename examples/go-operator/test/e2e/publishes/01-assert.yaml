apiVersion: kuttl.dev/v1beta1
kind: TestAssert
resourceRefs:
  - {ref: note, apiVersion: notes.example.com/v1alpha1, kind: Note, name: hello}
  - {ref: published, apiVersion: v1, kind: ConfigMap, name: hello}
assertAll:
  - celExpr: note.status.observedGeneration == note.metadata.generation && note.status.words == 3
  - celExpr: published.data.text == note.spec.text
