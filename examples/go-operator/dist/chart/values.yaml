image:
  repository: go-operator
  # The default is the appVersion.
  tag: ""
startDelay: 0s
