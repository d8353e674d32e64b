# From the repository's root: docker build -f docker/Dockerfile -t kvstore .
FROM python:3.12 AS build
COPY . /source
RUN python -m venv /opt/kvstore && /opt/kvstore/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/kvstore /opt/kvstore
RUN useradd --system --uid 10001 --user-group kvstore && install -d -o kvstore -g kvstore /var/lib/kvstore /run/kvstore
ENV PATH=/opt/kvstore/bin:$PATH KVSTORE_STATE_DIR=/var/lib/kvstore KVSTORE_SOCKET_DIR=/run/kvstore
USER 10001
CMD ["kvstore", "--help"]
