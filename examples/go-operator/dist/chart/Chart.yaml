apiVersion: v2
name: go-operator
version: 0.1.0
appVersion: e2e
