# From the repository's root: docker build -f docker/Dockerfile -t kvstore .
# One image runs kvstore-meta, kvstore-keeper, kvstore-node and the kvstore command.
FROM python:3.12 AS build
COPY . /source
RUN python -m venv /opt/kvstore && /opt/kvstore/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/kvstore /opt/kvstore
# Engines join the group 10001 to open the nodes' sockets.
RUN groupadd --gid 10001 kvstore && useradd --system --uid 10001 --gid 10001 kvstore \
  && install -d -o kvstore -g kvstore /var/lib/kvstore /var/cache/kvstore /run/kvstore
ENV PATH=/opt/kvstore/bin:$PATH KVSTORE_STATE_DIR=/var/lib/kvstore KVSTORE_SOCKET_DIR=/run/kvstore
USER 10001
CMD ["kvstore", "--help"]
