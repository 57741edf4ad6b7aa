# A static binary and nothing else: it carries its own time zones, and trusts the CA that the cluster mounts.
# `make image` builds the same image with no daemon.
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN make binary && cp target/*/release/disruption-guard /disruption-guard

FROM scratch
COPY --from=build /disruption-guard /disruption-guard
USER 65532:65532
ENTRYPOINT ["/disruption-guard"]
CMD ["run"]
