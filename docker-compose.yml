# Needs ABCBOARD_TOKEN and REDIS_PASSWORD, in the environment or in .env; see docs/deployment.md.

x-abcboard: &abcboard
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [redis]
  volumes:
    - data:/data

x-broker: &broker
  ABCBOARD_BROKER: redis://:${REDIS_PASSWORD}@redis:6379/0

services:
  redis:
    image: redis:7.4-alpine
    user: redis
    restart: unless-stopped
    # It holds only the ids of waiting runs, which the backend sends again, so it saves nothing.
    command:
      - redis-server
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD:?set it to the output of openssl rand -hex 24}

  backend:
    <<: *abcboard
    build: {context: ., target: server}
    command: [abcboard, serve, --host, 0.0.0.0, --no-browser, --no-worker]
    environment:
      <<: *broker
      ABCBOARD_TOKEN: ${ABCBOARD_TOKEN:?set it to the output of openssl rand -hex 24}
      ABCBOARD_PUBLIC_URL: ${ABCBOARD_PUBLIC_URL:-}
      ABCBOARD_ALLOW_HOST: backend
    ports:
      - 127.0.0.1:8765:8765
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8765/api/v1/health")
      interval: 30s
      start_period: 10s

  worker:
    <<: *abcboard
    build: {context: ., target: worker}
    environment:
      <<: *broker
      ABCBOARD_CORES: ${ABCBOARD_CORES:-}
      ABCBOARD_DASK: tls://scheduler:8786
      ABCBOARD_CREDENTIALS: /credentials/cluster.pem
    depends_on: [redis, scheduler]
    volumes:
      - data:/data
      - credentials:/credentials:ro

  # It makes the credentials at its first start. The others restart until they exist.
  scheduler:
    <<: *abcboard
    build: {context: ., target: server}
    command: [abcboard, scheduler, --host, 0.0.0.0]
    environment:
      ABCBOARD_CREDENTIALS: /credentials/cluster.pem
    depends_on: []
    volumes:
      - credentials:/credentials

  simulation-worker:
    <<: *abcboard
    build: {context: ., target: worker}
    command: [abcboard, simulation-worker, "tls://scheduler:8786"]
    environment:
      ABCBOARD_CORES: ${ABCBOARD_CORES:-}
      ABCBOARD_CREDENTIALS: /credentials/cluster.pem
    depends_on: [scheduler]
    volumes:
      - credentials:/credentials:ro

volumes:
  data:
  credentials:
