{apiVersion: v2, name: op, version: 1.0.0}
