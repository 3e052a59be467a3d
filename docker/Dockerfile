# An image of your app, for the chart in helm/. Copy this file and .dockerignore into the app's directory.
# docs/kubernetes.md says what requirements.txt holds.
ARG PYTHON=3.11

# The full image has git and a compiler, for the requirements that need them.
FROM python:${PYTHON} AS build
WORKDIR /build
COPY requirements.txt *.whl ./
RUN python -m venv /opt/venv
RUN /opt/venv/bin/pip install --no-cache-dir --requirement requirements.txt

FROM python:${PYTHON}-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
ENV PYTHONUNBUFFERED=1
# With a read-only root, only /tmp can be written to.
ENV HOME=/tmp
# This shows that it starts, and compiles the standard modules that it needs, which a pod would do anew at each start.
RUN stateflows --help >/dev/null
WORKDIR /app
COPY . .
RUN python -m compileall -q . && chmod -R a+rX .
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["stateflows"]
CMD ["worker"]
