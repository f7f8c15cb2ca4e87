# From the root of the repository: docker build -f deploy/Dockerfile -t quietct .
FROM python:3.14-slim AS build
COPY LICENSE README.md pyproject.toml /src/
COPY pipeline /src/pipeline
COPY actors /src/actors
# KubeRay needs the job server and the health checks of ray[default].
RUN python -m venv /opt/quietct && /opt/quietct/bin/pip install "/src[s3]" "ray[default]"

FROM python:3.14-slim
# KubeRay's probes call wget. Where ray_bootstrap_config.yaml exists, `ray start` does not ask
# metadata addresses which cloud it is in.
RUN apt-get update && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home quietct \
    && echo '{}' > /home/quietct/ray_bootstrap_config.yaml \
    && install -d -o quietct -g quietct -m 750 /var/lib/quietct
COPY --from=build /opt/quietct /opt/quietct
# Kernels are compiled for the processor that runs them, so they are kept with the data.
ENV PATH=/opt/quietct/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/quietct/kernels \
    XDG_STATE_HOME=/var/lib/quietct/state \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    RAY_task_events_report_interval_ms=0
USER 10001:10001
WORKDIR /var/lib/quietct
ENTRYPOINT ["quietct"]
CMD ["serve", "--config", "/etc/quietct/quietct.toml"]
