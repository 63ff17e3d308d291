FROM python:3.11-slim-bookworm

# tini reaps what Chromium's processes leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates chromium-headless-shell fonts-dejavu-core tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /tmp/skitter/
COPY src /tmp/skitter/src
RUN pip install --no-cache-dir --constraint /tmp/skitter/constraints.txt \
        "/tmp/skitter[server,browser,postgres]" \
    && rm -rf /tmp/skitter \
    && useradd --create-home --uid 10001 skitter \
    && install -d -o skitter -g skitter /data

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 3002
HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3002); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]

# Listening on all addresses needs SKITTER_TOKEN.
ENTRYPOINT ["tini", "--", "skitter"]
CMD ["serve", "--host", "0.0.0.0"]
