FROM docker.io/library/python:3.13-slim-trixie AS base

FROM base AS build
COPY . /src
RUN python -m venv /opt/toolcrib \
 && /opt/toolcrib/bin/pip install --no-cache-dir -c /src/requirements.lock "/src[postgres,otel]"

FROM base AS service
# acl is for toolcrib-prepare, libseccomp2 for the sandbox, and the rest for agents' shells.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      acl ca-certificates curl file git jq less libseccomp2 make nano patch procps ripgrep unzip xz-utils zip \
 && rm -rf /var/lib/apt/lists/*

ARG TOOLCRIB_UID=1000
ENV TOOLCRIB_UID=$TOOLCRIB_UID TOOLCRIB_HOME=/srv/toolcrib HF_HOME=/var/cache/toolcrib
WORKDIR $TOOLCRIB_HOME
RUN useradd --create-home --no-log-init --uid "$TOOLCRIB_UID" toolcrib \
 && install --directory --owner toolcrib --group toolcrib . data workspaces "$HF_HOME"

# Owned by root, so the service cannot change its own code; and not on PATH, so `python` and `pip`
# are the system's.
COPY --from=build /opt/toolcrib /opt/toolcrib
COPY docker/prepare.sh /usr/local/sbin/toolcrib-prepare
RUN ln -s /opt/toolcrib/bin/toolcrib /usr/local/bin/toolcrib

USER $TOOLCRIB_UID
# Once prepared, the model runs without the checkpoint that it was made from.
ARG TOOLCRIB_BUILD_MODEL=true
RUN if [ "$TOOLCRIB_BUILD_MODEL" = true ]; then \
      toolcrib model || { echo "To build without the model, set TOOLCRIB_BUILD_MODEL=false." >&2; exit 1; }; \
      find "$HF_HOME" -name '*.safetensors' -execdir sh -c 'rm "$(realpath "$1")" "$1"' - {} \; ; \
    fi

EXPOSE 8000
CMD ["toolcrib", "serve", "--host", "0.0.0.0", "--port", "8000"]

# `--target browser` adds Chromium, for pages that need their scripts.
FROM service AS browser
USER root
RUN apt-get update \
 && apt-get install --yes --no-install-recommends chromium \
 && rm -rf /var/lib/apt/lists/*
USER $TOOLCRIB_UID

# The last stage is the default one.
FROM service
