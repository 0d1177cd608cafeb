# e2e.toml builds bin/manager first, so there is no base image to pull.
FROM scratch
COPY bin/manager /manager
USER 65532
ENTRYPOINT ["/manager"]
