# Every role and command, as a user other than root: docker build --tag rollbook .
ARG BASE=python:3.12-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data rollbook \
    && install -d -o rollbook -g rollbook /data /shared /project

# `embeddings` adds hybrid search, and `torch` sampling in process. PACKAGES is for such as s3fs.
ARG EXTRAS=server
ARG PACKAGES=
COPY pyproject.toml README.md LICENSE /tmp/source/
COPY rollbook /tmp/source/rollbook
RUN python -m venv /opt/rollbook \
    && /opt/rollbook/bin/pip install --no-cache-dir "/tmp/source[${EXTRAS}]" ${PACKAGES} \
    && rm -rf /tmp/source

ENV PATH=/opt/rollbook/bin:${PATH} HOME=/data PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /project
# tini reaps what a killed worker's sandboxes leave to process 1.
ENTRYPOINT ["tini", "--", "rollbook"]
CMD ["serve"]
