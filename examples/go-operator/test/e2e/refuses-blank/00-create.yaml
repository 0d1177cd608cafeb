apiVersion: kuttl.dev/v1beta1
kind: TestStep
commands:
  # It is tried once, so this fails unless the webhook answers from the first moment.
  - script: kubectl --namespace "$NAMESPACE" create --filename blank.yaml 2>&1 | tee /dev/stderr | grep -q 'must not be blank'
