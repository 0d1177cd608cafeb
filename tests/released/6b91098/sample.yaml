{apiVersion: example.com/v1, kind: Demo, metadata: {name: demo}, spec: {replicas: 3}}
