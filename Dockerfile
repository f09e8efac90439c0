# The image of the head, the workers, the submitter and the controller.
#
#   docker build -t rlfleet:0.1.0 .
#   docker build -t rlfleet:0.1.0-cpu --build-arg TORCH=cpu --build-arg EXTRAS=box2d .
#
# Behind a package mirror, pass a pip.conf as `--secret id=pip,src=FILE`, and its certificate
# authority as `--secret id=ca,src=FILE`, which that pip.conf finds at /run/secrets/ca.

# Any image of the Debian family with `python` 3.11 or later, and pip.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim


# Lists the dependencies, so that their layer survives every other change to the project.
FROM ${BASE_IMAGE} AS requirements
ARG EXTRAS=analysis,box2d,mujoco,multiagent
COPY pyproject.toml /
RUN python -c "import sys, tomllib; \
project = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in sys.argv[1].split(',') if name]; \
print(*sorted(sum(extras, project['dependencies'])), sep='\n')" "${EXTRAS}" > /requirements.txt


# No virtual environment: Ray would copy all of it on every node for a spec that has `pip`.
FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# `cuda` is PyPI's build. Any other value names one of PyTorch's indexes, such as `cpu` or `cu126`.
ARG TORCH=cuda
ARG TORCH_VERSION=2.13.0
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    if [ "${TORCH}" != cuda ]; then export PIP_INDEX_URL="${TORCH_INDEX}"; fi \
    && python -m pip install "torch==${TORCH_VERSION}"
# A cluster profile states the same version, as rayVersion.
ARG RAY_VERSION=2.61.0
COPY --from=requirements /requirements.txt /usr/local/share/rlfleet/requirements.txt
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    python -m pip install "ray==${RAY_VERSION}" -r /usr/local/share/rlfleet/requirements.txt
# MuJoCo draws through EGL. The other simulators need neither a library nor a display.
RUN if grep -q '^mujoco' /usr/local/share/rlfleet/requirements.txt; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends \
            libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri libopengl0 \
        && rm -rf /var/lib/apt/lists/*; \
    fi


FROM ${BASE_IMAGE} AS wheel
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=ca \
    python -m pip install --no-cache-dir "hatchling>=1.25,<2"
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY runner runner
RUN python -m hatchling build --target wheel --directory /wheel


FROM dependencies AS runner
COPY --from=wheel /wheel /usr/local/share/rlfleet
# With `env python`, the command sees the environment that Ray builds for a spec's `pip`.
RUN python -m pip install --no-deps --no-index /usr/local/share/rlfleet/*.whl \
    && sed -i '1c #!/usr/bin/env python' "$(command -v rlfleet)" \
    && useradd --uid 10001 --user-group --create-home rlfleet
# Only /tmp and the home folder are written to, so the root may be read-only.
ENV HOME=/home/rlfleet \
    MPLCONFIGDIR=/tmp/cache/matplotlib \
    NUMBA_CACHE_DIR=/tmp/cache/numba \
    XDG_CACHE_HOME=/tmp/cache \
    MUJOCO_GL=egl \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
WORKDIR /home/rlfleet
ENTRYPOINT ["rlfleet"]
CMD ["--help"]
