# From the repository's root: docker build --file deploy/Dockerfile --tag fencepost .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# The dashboard is committed in web/dist, so this needs no Node.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package fencepost && cp target/release/fencepost /fencepost

# glibc and CA certificates. With no shell, git or Postgres, it is for `serve` with a database URL and a master key.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /fencepost /usr/local/bin/fencepost
COPY LICENSE /usr/share/doc/fencepost/LICENSE
# By number, or Kubernetes cannot tell that it is not root.
USER 65532:65532
ENV FENCEPOST_LISTEN=0.0.0.0:7420
EXPOSE 7420
ENTRYPOINT ["/usr/local/bin/fencepost"]
CMD ["serve"]
