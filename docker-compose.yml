# Start:   docker compose up --detach
# The key: docker compose exec toolcrib cat data/operator.key
# See docs/deploying.md.

x-toolcrib: &toolcrib
  build:
    context: .
    args:
      TOOLCRIB_UID: ${TOOLCRIB_UID:-1000}
      TOOLCRIB_BUILD_MODEL: ${TOOLCRIB_BUILD_MODEL:-true}
  volumes:
    - ./profiles:/srv/toolcrib/profiles:z
    - ./directives:/srv/toolcrib/directives:z
    - ./skills:/srv/toolcrib/skills:z
    - ./tools:/srv/toolcrib/tools:z
    - ./config:/srv/toolcrib/config:z
    - data:/srv/toolcrib/data
    - workspaces:/srv/toolcrib/workspaces

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

services:
  toolcrib:
    <<: [*toolcrib, *confined]
    ports: ["127.0.0.1:${TOOLCRIB_PORT:-8000}:8000"]
    environment:
      SEARXNG_URL: ${SEARXNG_URL:-http://searxng:8080}
      # A proxy on the host reaches a container from the bridge's gateway, and not from loopback.
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16}
    env_file:
      - { path: .env, required: false }
    depends_on:
      prepare: { condition: service_completed_successfully }
      searxng: { condition: service_started }
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/readyz"]
      interval: 10s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped
    # Running calls get 10 s, which is all that Docker would give the whole shutdown.
    stop_grace_period: 20s
    mem_limit: 2g
    pids_limit: 1024

  searxng:
    <<: *confined
    # Its engines break within months, as the sites change, so the newest is the safest.
    image: docker.io/searxng/searxng:${SEARXNG_VERSION:-latest}
    user: "977:977"
    # SearXNG needs a secret, but keeps nothing under it that must outlast a restart.
    entrypoint:
      - /bin/sh
      - -c
      - SEARXNG_SECRET=$$(head -c 24 /dev/urandom | base64) exec /usr/local/searxng/entrypoint.sh
    volumes:
      - ./config/searxng/settings.yml:/etc/searxng/settings.yml:ro,z
    depends_on:
      prepare: { condition: service_completed_successfully }
    healthcheck:
      test:
        - CMD
        - /usr/local/searxng/.venv/bin/python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8080/healthz")
      interval: 30s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped
    mem_limit: 512m
    pids_limit: 256

  # Makes the mounted folders writable for the service, whoever owns them, and exits.
  prepare:
    <<: [*toolcrib, *confined]
    command: [sh, /usr/local/sbin/toolcrib-prepare]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    network_mode: none
    mem_limit: 128m
    pids_limit: 32

volumes:
  data:
  workspaces:
