services:
  skitter:
    build: .
    ports:
      - "127.0.0.1:3002:3002"
    environment:
      SKITTER_TOKEN: ${SKITTER_TOKEN:?set SKITTER_TOKEN to a long random text}
      SKITTER_CALLERS: ${SKITTER_CALLERS:-}
    volumes:
      - data:/data
    read_only: true
    tmpfs:
      - /tmp
      - /home/skitter:uid=10001
    shm_size: 1gb
    mem_limit: 4gb
    cap_drop: [ALL]
    # Chromium's sandbox makes user namespaces and changes its root in them. Docker's default
    # seccomp profile forbids that; see docs/service.md.
    cap_add: [SYS_CHROOT]
    security_opt:
      - no-new-privileges:true
      - seccomp=${SKITTER_SECCOMP:-unconfined}
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  data:
