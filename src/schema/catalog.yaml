# Realistic values, for fields whose schema says too little. The first entry that fits a field counts.
#
# has:      the field, or each item of it, is an embedded Kubernetes type with these properties
# path:     or else, a regular expression for the end of the field's path, in lower case
# values:   a map is merged into the field's value, and an item is added to a list; all but the first are fallbacks
# base:     what a map starts from if the sample does not have the field
# bad:      a value with which no pod can run, to see whether the operator recovers
# for_pods: a pod spec has the same field, so it is strong evidence if it changes nothing

- has: [containers, restartPolicy, hostPID]
  base: {containers: []}
  values: [{terminationGracePeriodSeconds: 47, tolerations: [{key: example.com/explore, operator: Exists}]}]
  for_pods: true
- has: [nodeAffinity, podAffinity, podAntiAffinity]
  path: '\.affinity$'
  values:
    - nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: &linux
          nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]}]
  bad:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: example.com/nowhere, operator: Exists}]}]
  for_pods: true
- has: [requiredDuringSchedulingIgnoredDuringExecution]
  path: '\.nodeaffinity$'
  values:
    - requiredDuringSchedulingIgnoredDuringExecution: *linux
    - preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, podAffinityTerm: {topologyKey: kubernetes.io/hostname}}]
  for_pods: true
- has: [nodeSelectorTerms]
  values: [*linux]
- has: [tolerationSeconds, effect]
  path: '\.tolerations$'
  values: [{key: example.com/explore, operator: Exists, effect: NoSchedule}]
  for_pods: true
- has: [maxSkew, topologyKey]
  values: [{maxSkew: 2, topologyKey: example.com/explore, whenUnsatisfiable: ScheduleAnyway}]
  for_pods: true
- has: [accessModes, resources]
  base: {accessModes: [ReadWriteOnce]}
  values: [{resources: {requests: {storage: 777Gi}}}]
- has: [limits, requests]
  path: '\.resources$'
  values: [{requests: {cpu: 170m, memory: 1700Mi}, limits: {cpu: "7", memory: 7Gi}}]
  for_pods: true
- has: [runAsUser, fsGroup]
  path: 'securitycontext$'
  values: [{runAsUser: 1717, fsGroup: 1717}]
  for_pods: true
- has: [runAsUser, capabilities]
  values: [{runAsUser: 1717, readOnlyRootFilesystem: true}]
  for_pods: true
- has: [initialDelaySeconds, periodSeconds]
  base: {tcpSocket: {port: 8080}}
  values: [{initialDelaySeconds: 17, periodSeconds: 13, timeoutSeconds: 7, failureThreshold: 7}]
  for_pods: true
- has: [postStart, preStop]
  values: [{preStop: {exec: {command: [sleep, "7"]}}}]
  for_pods: true
- has: [name, image, terminationMessagePath]
  values: [{name: explore-1, image: "example.com/explore:1.2.3"}]
  for_pods: true
- has: [name, value, valueFrom]
  path: '\.env$'
  values: [{name: EXPLORE, value: explore-1}]
  for_pods: true
- has: [configMapRef, secretRef, prefix]
  values: [{configMapRef: {name: explore-1}}]
  for_pods: true
- has: [fieldRef, secretKeyRef]
  values: [{secretKeyRef: {name: explore-1, key: explore-1}}]
- has: [emptyDir, hostPath, secret]
  values: [{name: explore-1, emptyDir: {}}]
- has: [medium, sizeLimit]
  values: [{sizeLimit: 7Gi}]
- has: [mountPath, mountPropagation]
  values: [{name: explore-1, mountPath: /explore}]
- has: [secretName, defaultMode]
  values: [{secretName: explore-1}]
- has: [name, defaultMode]
  values: [{name: explore-1}]
- has: [name, key, optional]
  values: [{name: explore-1, key: explore-1}]
- has: [containerPort, hostPort]
  values: [{name: explore-1, containerPort: 7717}]
- has: [port, targetPort, nodePort]
  values: [{name: explore-1, port: 7717}]
- has: [clusterIP, sessionAffinity, publishNotReadyAddresses]
  values: [{type: NodePort}]
- has: [matchLabels, matchExpressions]
  values: [{matchLabels: {example.com/explore: explore-1}}]
- has: [nameservers, searches]
  values: [{searches: [explore.example.com]}]
  for_pods: true
- has: [hostnames, ip]
  values: [{ip: 192.0.2.7, hostnames: [explore.example.com]}]
  for_pods: true
- has: [rollingUpdate, type]
  values: [{type: RollingUpdate, rollingUpdate: {maxUnavailable: 2, partition: 1}}]
- has: [localhostProfile, type]
  values: [{type: RuntimeDefault}]
- has: [podSelector, namespaceSelector, ipBlock]
  values: [{ipBlock: {cidr: 192.0.2.0/24}}]
- path: '\.metadata$'
  values: [{labels: {example.com/explore: explore-1}, annotations: {example.com/explore: explore-1}}]

- path: 'node(selector|affinity)(labels)?$'
  values: [{kubernetes.io/os: linux}, {kubernetes.io/arch: amd64}]
  bad: {example.com/nowhere: "true"}
  for_pods: true
- path: 'pod\.?(labels|annotations)$'
  values: [{example.com/explore: explore-1}]
  for_pods: true
- path: '(labels|annotations)$'
  values: [{example.com/explore: explore-1}]
- {path: 'hostnetwork$', values: [true, false], for_pods: true}
- {path: 'priorityclassname$', values: [system-cluster-critical, system-node-critical], for_pods: true}
- {path: 'dnspolicy$', values: [Default, ClusterFirstWithHostNet], for_pods: true}
- {path: 'pullpolicy$', values: [Never, Always]}
- {path: 'podmanagementpolicy$', values: [Parallel, OrderedReady]}
- {path: 'trafficpolicy$', values: [Local, Cluster]}
- {path: 'service\.?type$', values: [NodePort, LoadBalancer]}
- {path: 'accessmodes?$', values: [ReadWriteMany, ReadWriteOnce]}
- {path: 'protocol$', values: [UDP, TCP]}
- {path: 'level$', values: [debug, warn]}
- {path: '(schedule|cron)$', values: ["7 7 * * *"]}
- {path: 'timezone$', values: [Europe/Paris]}
- {path: 'image$', values: ["example.com/explore:1.2.3", "example.com/explore:1.2.4"]}
- {path: '(repository|repo)$', values: [example.com/explore]}
- {path: '(version|tag)$', values: [1.2.3, v1.2.3]}
- {path: '(timeout|interval|duration|period|ttl)$', values: [77s, 7m]}
- {path: '(size|sizelimit|memory|storage|capacity)$', values: [7Gi, 17Gi]}
- {path: 'cpu$', values: [170m]}
- {path: '(path|dir|directory)$', values: [/explore]}
- {path: '(url|uri|endpoint)$', values: ["https://explore.example.com"]}
- {path: '(domain|domainname|host|hosts|hostname|registry)$', values: [explore.example.com]}
- {path: '(cidr|ranges)$', values: [192.0.2.0/24]}
- {path: '(\.|host|balancer|external|pod)ips?$|(address|seeds)$', values: [192.0.2.7]}
