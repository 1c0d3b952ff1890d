FROM rust:1.95-bookworm AS build
# The vendored C libraries also need perl, make and a compiler, which this image has.
RUN apt-get update && apt-get install --yes --no-install-recommends cmake
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/inquest /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 inquest \
    && useradd --uid 10001 --gid 10001 --create-home inquest
# A vendored OpenSSL does not know where Debian keeps its certificates.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
COPY --from=build /usr/local/bin/inquest /usr/local/bin/
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /home/inquest
EXPOSE 9464
ENTRYPOINT ["inquest"]
CMD ["--help"]
