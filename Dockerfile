ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out \
    && mkdir -p /out/lib /out/data \
    && cp /usr/lib/*-linux-gnu/libssl.so.3 /usr/lib/*-linux-gnu/libcrypto.so.3 /out/lib/

FROM ${BASE_IMAGE}
COPY --from=build /out/lib/ /usr/lib/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/tranche /usr/local/bin/
# A volume that is mounted here starts with this owner.
COPY --from=build --chown=10001:10001 /out/data /data
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["tranche"]
CMD ["--help"]
