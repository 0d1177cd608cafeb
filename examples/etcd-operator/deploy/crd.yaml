apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdclusters.etcd.example.com
spec:
  group: etcd.example.com
  scope: Namespaced
  names: {kind: EtcdCluster, plural: etcdclusters, singular: etcdcluster}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            # The name is part of those of Services, and of a label of the StatefulSet's pods.
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 45, pattern: "^[a-z][a-z0-9-]*$"}
            spec:
              type: object
              required: [image, members, gateway]
              properties:
                image: {type: string, description: An image with etcd 3.5 on its PATH.}
                members:
                  type: object
                  required: [replicas]
                  properties:
                    replicas:
                      type: integer
                      minimum: 1
                      maximum: 99
                      x-kubernetes-validations:
                        - {rule: self == oldSelf, message: the number of members cannot change}
                    hostNetwork: {type: boolean}
                gateway:
                  type: object
                  required: [replicas]
                  properties:
                    replicas: {type: integer, minimum: 1, maximum: 99}
                    hostNetwork: {type: boolean}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
