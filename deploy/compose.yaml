# One server with PostgreSQL, whose sandboxes are containers of the same engine.
#
#   export TOWLINE_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 32)   # keep both
#   export DOCKER_GID=$(stat -c %g /var/run/docker.sock)
#   docker compose -f deploy/compose.yaml up -d
name: towline

services:
  towline:
    build:
      context: ..
      dockerfile: Containerfile
    restart: unless-stopped
    # Above TOWLINE_SHUTDOWN_GRACE, with time left to stop the sandboxes.
    stop_grace_period: 45s
    depends_on:
      postgres:
        condition: service_healthy
    ports:
      - 127.0.0.1:7477:7477
    environment:
      TOWLINE_TOKEN: ${TOWLINE_TOKEN:?set it to the owner's token}
      TOWLINE_DATABASE_URL: postgres://towline:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/towline
      TOWLINE_REPLICA_URL: http://towline:7477
      TOWLINE_RUNTIME: docker
      TOWLINE_DOCKER_SHARED: "true"
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    group_add:
      - ${DOCKER_GID:?set it to the group of the engine's socket}
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    volumes:
      - data:/data
      # Whoever has this socket is root on the host.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  postgres:
    image: docker.io/library/postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: towline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    healthcheck:
      # Over TCP, which the server that first sets the database up does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, towline]
      interval: 2s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  data:
  postgres:
