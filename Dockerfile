FROM python:3.11.13-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/var/cache/sgdstream MPLCONFIGDIR=/var/cache/sgdstream
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY connectors connectors
COPY pipeline pipeline
RUN pip install --constraint constraints.txt .
RUN useradd --uid 10001 --create-home sgdstream && install -d -o sgdstream /var/cache/sgdstream

USER 10001
WORKDIR /home/sgdstream
ENTRYPOINT ["sgdstream"]
