FROM python:3.12-slim
WORKDIR /app
RUN mkdir keys && echo example > keys/deploy && chown -R 1000 keys
