{apiVersion: kuttl.dev/v1beta1, kind: TestSuite, timeout: 60}
