# From the repository's root: docker build -f deploy/Dockerfile -t freshet:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin freshet && deploy/fill-root target/release/freshet /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/bin FRESHET_CONFIG=/etc/freshet/freshet.toml
EXPOSE 9464
ENTRYPOINT ["/bin/freshet"]
CMD ["run", "--listen", "0.0.0.0:9464"]
