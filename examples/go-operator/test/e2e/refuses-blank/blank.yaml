apiVersion: notes.example.com/v1alpha1
kind: Note
metadata:
  name: hello
spec:
  text: " "
