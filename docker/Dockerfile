# From the project's root: docker build -f docker/Dockerfile -t streamnb .
FROM python:3.11-slim AS base
# numba keys its cache on the processor, so kernels are compiled for all of this architecture.
ENV NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_LOCATOR_CLASSES=baked_kernels.Locator \
    PATH=/opt/streamnb/bin:$PATH

FROM base AS build
COPY . /source
RUN sh /source/docker/install.sh /opt/streamnb

FROM base
RUN useradd --uid 10001 --no-create-home streamnb \
    && install -d -o streamnb -g root -m 770 /state
COPY --from=build /opt/streamnb /opt/streamnb
ENV STREAMNB_STATE=/state \
    STREAMNB_HTTP=8080 \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /state
VOLUME /state
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "/opt/streamnb/healthcheck.py"]
ENTRYPOINT ["streamnb"]
CMD ["run"]
