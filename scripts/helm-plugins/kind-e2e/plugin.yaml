# Helm 4 takes only a plugin as its post-renderer. The runner passes the script as an argument.
apiVersion: v1
name: kind-e2e
version: 1.0.0
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: bash
