# SGLang with kvstore's backend. From the repository's root:
# docker build -f docker/sglang.Dockerfile -t sglang-kvstore .
ARG SGLANG_IMAGE=lmsysorg/sglang:latest
FROM $SGLANG_IMAGE
COPY . /tmp/kvstore
RUN python3 -m pip install --no-cache-dir /tmp/kvstore
