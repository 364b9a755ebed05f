# A static binary and the public CAs, run as a user that is not root.
#
#   docker build --tag soe:dev --build-arg VERSION=$(git describe --tags --always) .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/soe ./cmd/soe && \
    mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/soe /usr/local/bin/soe
COPY LICENSE /usr/share/doc/soe/
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /out/data /var/lib/soe
ENV PATH=/usr/local/bin
USER 65532:65532
WORKDIR /var/lib/soe
EXPOSE 7420 7421 7422 7422/udp 7480
ENTRYPOINT ["/usr/local/bin/soe"]
CMD ["server"]
