# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg EXTRAS=babyai,mcp,otel -t envrig .
ARG PYTHON=3.11

# The full image has the compiler that some extras need.
FROM python:${PYTHON} AS build
# The Compose file and the manifests serve BabyAI.
ARG EXTRAS=babyai,mcp
COPY . /source
RUN python -m venv /opt/envrig \
    && /opt/envrig/bin/pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON}-slim
# Debian packages that a benchmark needs; `envrig doctor` names them.
ARG PACKAGES=""
RUN if [ -n "$PACKAGES" ]; then \
      apt-get update && apt-get install -y --no-install-recommends $PACKAGES \
      && rm -rf /var/lib/apt/lists/*; \
    fi \
    && useradd --uid 10001 --home-dir /var/lib/envrig --create-home envrig
COPY --from=build /opt/envrig /opt/envrig
ENV PATH=/opt/envrig/bin:$PATH
USER 10001
WORKDIR /var/lib/envrig
ENTRYPOINT ["envrig"]
CMD ["--help"]
