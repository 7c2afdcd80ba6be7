FROM python:3.11-slim AS server

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --create-home --uid 1000 abcboard \
    && install --directory --owner abcboard --mode 700 /data /credentials

ENV ABCBOARD_DATA=/data
USER abcboard
EXPOSE 8765
CMD ["abcboard", "serve", "--host", "0.0.0.0", "--no-browser"]


FROM server AS worker

# The packages that your models import: list them in worker-requirements.txt, beside this file.
USER root
RUN if [ -f /src/worker-requirements.txt ]; then \
        pip install --no-cache-dir --constraint /src/constraints.txt \
            --requirement /src/worker-requirements.txt; \
    fi

USER abcboard
# Compiles the kernels now, so that no container has to.
RUN python -c "import abcboard_worker.service.preload"
CMD ["abcboard", "worker"]
