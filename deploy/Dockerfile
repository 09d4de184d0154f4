# From the repository's root: docker build -f deploy/Dockerfile -t stream-ctr:0.1.0 .
FROM python:3.11.14-slim-bookworm

ENV PATH=/opt/stream-ctr/bin:$PATH
COPY pyproject.toml README.md /usr/src/stream-ctr/
COPY stream_ctr /usr/src/stream-ctr/stream_ctr
RUN python -m venv /opt/stream-ctr && pip install --no-cache-dir "/usr/src/stream-ctr[fast,http]"

# The demo compiles the kernels for this CPU. On another kind, Numba compiles them again at the start.
RUN NUMBA_CACHE_DIR=/opt/stream-ctr/kernels stream-ctr demo --events 10000 --json \
    && chmod -R a+rX /opt/stream-ctr/kernels
COPY deploy/entrypoint /opt/stream-ctr/bin/

RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp stream-ctr
USER 10001:10001
# Nothing outside /tmp is written, so the rest may be read-only.
WORKDIR /tmp
ENV NUMBA_CACHE_DIR=/tmp/kernels
ENTRYPOINT ["entrypoint"]
CMD ["--help"]
