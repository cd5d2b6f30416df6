# From the root of the repository:  docker build -f deploy/Dockerfile -t checkrein:0.1.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# The dependencies get a layer of their own, which a change to the source leaves cached.
# pip compiles bytecode as it installs; under a read-only root, Python could not do so later.
COPY requirements.lock ./
RUN python -m venv --without-pip /opt/checkrein \
    && python -m pip --python /opt/checkrein/bin/python install --no-deps --requirement requirements.lock
COPY pyproject.toml README.md requirements-dev.lock ./
COPY proxy proxy
COPY policies policies
# The extra for traces is not in requirements.lock, so it gets the versions that the tests run with.
RUN python -m pip --python /opt/checkrein/bin/python install --constraint requirements-dev.lock ".[otel]" \
    && /opt/checkrein/bin/checkrein check

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/checkrein --shell /usr/sbin/nologin checkrein \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/checkrein
COPY --from=build /opt/checkrein /opt/checkrein
ENV PATH=/opt/checkrein/bin:$PATH PYTHONUNBUFFERED=1 CHECKREIN_STATE_DIR=/var/lib/checkrein
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 4141 9464
ENTRYPOINT ["checkrein"]
# An argument, not CHECKREIN_LISTEN: the variable would win over a sidecar's file and open it to the network.
CMD ["serve", "--listen", "0.0.0.0:4141"]
