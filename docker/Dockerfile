# From the repository's root: docker build -f docker/Dockerfile -t kvstore .
# One image runs kvstore-meta, kvstore-keeper, kvstore-node and the kvstore command.
ARG BUILD_IMAGE=python:3.12
ARG BASE_IMAGE=python:3.12-slim

FROM $BUILD_IMAGE AS build
# For RDMA, add --build-arg RDMA=yes.
ARG RDMA=
COPY . /source
RUN python -m venv /opt/kvstore \
  && /opt/kvstore/bin/pip install --no-cache-dir /source ${RDMA:+mooncake-transfer-engine-non-cuda}

FROM $BASE_IMAGE
ARG RDMA=
RUN [ -z "$RDMA" ] || { apt-get update \
  && apt-get install -y --no-install-recommends ibverbs-providers libcurl4 libnuma1 && rm -r /var/lib/apt/lists; }
COPY --from=build /opt/kvstore /opt/kvstore
# Engines join the group 10001 to open the nodes' sockets.
RUN groupadd --gid 10001 kvstore && useradd --system --uid 10001 --gid 10001 kvstore \
  && install -d -o kvstore -g kvstore /var/lib/kvstore /var/cache/kvstore /run/kvstore
ENV PATH=/opt/kvstore/bin:$PATH KVSTORE_STATE_DIR=/var/lib/kvstore KVSTORE_SOCKET_DIR=/run/kvstore
USER 10001
CMD ["kvstore", "--help"]
