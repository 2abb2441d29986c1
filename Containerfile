# podman build -t towline .    or    docker build -t towline -f Containerfile .
FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --all-features --bin towline

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /data towline \
    && install -d -m 700 -o towline -g towline /data
COPY --from=build /source/target/dist/towline /usr/local/bin/towline
USER 65532:65532
ENV TOWLINE_DATA=/data/towline TOWLINE_LISTEN=0.0.0.0:7477
VOLUME /data
EXPOSE 7477
# tini reaps what git leaves behind. A sandbox's pod runs this entrypoint too, to fetch the proxy.
ENTRYPOINT ["tini", "--", "towline"]
CMD ["serve"]
