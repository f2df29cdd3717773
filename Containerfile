# scripts/package makes the context: the static binary in a directory for each architecture,
# and the CA roots that webhooks need. Nothing runs during the build, so no emulator is needed.
FROM scratch
ARG TARGETARCH
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY ${TARGETARCH}/last-call /last-call
LABEL org.opencontainers.image.title="last-call" org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
ENTRYPOINT ["/last-call"]
CMD ["run"]
