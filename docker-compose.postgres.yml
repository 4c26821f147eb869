# PostgreSQL in place of SQLite, and a second replica on 127.0.0.1:8001.
#   docker compose -f docker-compose.yml -f docker-compose.postgres.yml up --detach
# The database starts empty: docs/deploying.md says how to bring your data along.

x-on-postgres: &on-postgres
  environment:
    TOOLCRIB_DATABASE_URL: postgresql://toolcrib@postgres/toolcrib
    PGPASSFILE: /run/postgres/pgpass
  volumes:
    - postgres-password:/run/postgres:ro
  depends_on:
    postgres: { condition: service_healthy }

services:
  toolcrib: *on-postgres

  toolcrib-2:
    <<: *on-postgres
    extends: { file: docker-compose.yml, service: toolcrib }
    ports: !override ["127.0.0.1:${TOOLCRIB_PORT_2:-8001}:8000"]

  # Makes the database's password on the first start.
  prepare:
    environment:
      POSTGRES_PASSWORD_FOLDER: /run/postgres
    volumes:
      - postgres-password:/run/postgres

  postgres:
    image: docker.io/library/postgres:17-trixie
    user: postgres
    environment:
      POSTGRES_USER: toolcrib
      POSTGRES_PASSWORD_FILE: /run/postgres/password
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-password:/run/postgres:ro
    depends_on:
      prepare: { condition: service_completed_successfully }
    healthcheck:
      # Over TCP, on which the temporary server of a first start does not listen.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, toolcrib]
      interval: 5s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: json-file
      options: { max-size: 10m, max-file: "3" }
    mem_limit: 1g
    pids_limit: 256
    shm_size: 256m

volumes:
  postgres:
  postgres-password:
