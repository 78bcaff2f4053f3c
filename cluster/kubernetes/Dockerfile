# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t folkrec .
FROM python:3.13-slim
RUN pip install --no-cache-dir uv
WORKDIR /opt/folkrec
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY pipeline pipeline
RUN uv sync --locked --no-dev --extra serve --no-editable --no-cache --compile-bytecode && useradd --create-home --uid 1000 folkrec
ENV PATH=/opt/folkrec/.venv/bin:$PATH
USER 1000
WORKDIR /home/folkrec
# Compiles the main kernels into the image. A node with another kind of CPU compiles them again.
RUN folkrec demo --quiet
