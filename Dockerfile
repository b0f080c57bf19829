FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin seawall

# The image holds the binary, the C libraries that it links, and the public certificate authorities.
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN install -D target/release/seawall /image/usr/local/bin/seawall \
 && ldd target/release/seawall | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /image \
 && cp --parents /etc/ssl/certs/ca-certificates.crt /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/local/bin \
    SEAWALL_LISTEN=0.0.0.0:9900 \
    SEAWALL_ADMIN_LISTEN=0.0.0.0:9901
EXPOSE 9900 9901
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s CMD ["seawall", "ready"]
ENTRYPOINT ["seawall"]
CMD ["run"]
