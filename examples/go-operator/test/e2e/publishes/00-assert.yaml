apiVersion: notes.example.com/v1alpha1
kind: Note
metadata:
  name: hello
status:
  words: 2
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  text: hello, world
