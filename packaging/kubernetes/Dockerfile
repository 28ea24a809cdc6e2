# Build from a directory that holds a static postern binary.
FROM alpine:3
COPY postern /usr/local/bin/postern
ENTRYPOINT ["postern"]
