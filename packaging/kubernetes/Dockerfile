# Build from a directory that holds the two static binaries.
FROM alpine:3
COPY postern postern-cluster /usr/local/bin/
ENTRYPOINT ["postern"]
