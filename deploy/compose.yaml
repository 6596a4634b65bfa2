# Two environment servers, a proxy, the rigger and a stand-in for a trainer. From this folder:
#   export AGENT_TOKEN=$(openssl rand -hex 16) ADMIN_TOKEN=$(openssl rand -hex 16) \
#     BACKEND_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
x-envrig: &envrig
  image: envrig
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: on-failure
  stop_grace_period: 30s

services:
  environments:
    <<: *envrig
    command: [serve, babyai, --listen=0.0.0.0:7080, --option=levels=GoToLocal]
    environment:
      ENVRIG_TOKEN: ${BACKEND_TOKEN:?}
    deploy:
      replicas: 2

  proxy:
    <<: *envrig
    command:
      - proxy
      - --backend=babyai=dns:///environments:7080
      - --connect-timeout=120
      - --listen=0.0.0.0:7070
      - --admin=0.0.0.0:7071
      - --http=0.0.0.0:7072
    environment:
      ENVRIG_TOKEN: ${AGENT_TOKEN:?}
      ENVRIG_ADMIN_TOKEN: ${ADMIN_TOKEN:?}
      ENVRIG_BACKEND_TOKEN: ${BACKEND_TOKEN:?}
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7072:7072"]
    volumes: ["store:/var/lib/envrig"]

  rigger:
    <<: *envrig
    command: [rig, --live, --admin=dns:///proxy:7071]
    environment:
      ENVRIG_ADMIN_TOKEN: ${ADMIN_TOKEN:?}

  trainer:
    <<: *envrig
    entrypoint: [python]
    command: [/trainer/trainer.py, "30"]
    environment:
      ENVRIG_PROXY: proxy:7070
      ENVRIG_TOKEN: ${AGENT_TOKEN:?}
    volumes: ["./kubernetes/trainer.py:/trainer/trainer.py:ro"]

volumes:
  store:
