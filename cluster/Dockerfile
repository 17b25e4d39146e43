# From the root of the checkout, with TARGET one of cpu, gpu and mlflow:
#   docker build -f cluster/Dockerfile --target TARGET -t densecue-TARGET:0.2.0 .

FROM python:3.11-slim-bookworm AS common
RUN useradd --uid 1000 --user-group --create-home densecue
ENV HOME=/home/densecue \
    PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    MLFLOW_DISABLE_TELEMETRY=true
WORKDIR /opt/densecue
COPY constraints.txt ./


FROM common AS mlflow
RUN pip install --constraint constraints.txt "mlflow[auth]" psycopg2-binary==2.9.13
USER 1000:1000


FROM common AS dependencies
# Java is for METEOR, and wget for the probes that KubeRay adds.
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless wget \
    && rm -rf /var/lib/apt/lists/*
# Without this file, Ray's head asks the cloud metadata addresses who hosts it. Without the empty
# URL, it reports once that usage statistics are off.
RUN echo '{}' >"$HOME/ray_bootstrap_config.yaml"
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=""
# An index with CPU builds of PyTorch keeps CUDA's libraries out of the cpu image.
ARG PIP_EXTRA_INDEX_URL
# Before the source, so that a change to the code does not install them again.
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt


FROM dependencies AS gpu
# PyTorch compiles as it runs: Triton's kernels need a C compiler, and train.compile one for C++.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
# Both packages install the same module. CUDA comes in wheels, and the driver from the node.
RUN pip uninstall --yes faiss-cpu \
    && pip install --constraint constraints.txt faiss-gpu==1.15.1 \
    && python -c "import torch, faiss; faiss.StandardGpuResources"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY . .
RUN pip install --no-deps --editable .
USER 1000:1000


FROM dependencies AS cpu
COPY . .
RUN pip install --no-deps --editable .
USER 1000:1000
