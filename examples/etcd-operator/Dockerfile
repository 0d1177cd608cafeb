# build-image.sh fills root/ with the program and the libraries that it loads.
FROM scratch
COPY root/ /
USER 65532
ENTRYPOINT ["/etcd-operator"]
