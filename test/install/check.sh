#!/usr/bin/env bash
# Does what a new user does, with the last commit: installs soe from a clone and from
# a release archive, and uses the client and its tracing from new modules outside the clone.
set -euo pipefail
source "$(dirname "$0")/common.sh"

git clone --quiet "$(dirname "$0")/../.." "$work/soe"
cd "$work/soe"

echo "From a clone"
# These two settings let the builds below share their compiled packages.
export CGO_ENABLED=0 GOFLAGS="${GOFLAGS-} -trimpath"
GOBIN=$work/bin go install ./cmd/soe
expect "$("$work/bin/soe" version)" "protocol"

echo "From a release archive"
system=$(go env GOOS) arch=$(go env GOARCH)
go run ./deploy/release -version v0.0.0 -platforms "$system/$arch" -out "$work/first"
touch LICENSE
go run ./deploy/release -version v0.0.0 -platforms "$system/$arch" -out "$work/second"
cmp "$work"/{first,second}/SHA256SUMS
cd "$work/first"
sha256sum --check SHA256SUMS
name=soe_v0.0.0_${system}_$arch
tar -xzf "$name.tar.gz"
cmp "$name/LICENSE" "$work/soe/LICENSE"
cmp "$name/README.md" "$work/soe/README.md"
[[ $system != linux ]] || cmp "$name/soe.service" "$work/soe/deploy/systemd/soe.service"
PATH=$PWD/$name:$PATH
expect "$(soe version)" "soe v0.0.0 "

echo "From a new module"
mkdir "$work/hello"
cd "$work/hello"
cp ../soe/examples/hello/main.go .
go mod init example.com/hello
go mod edit -require github.com/soe-router/soe@v0.0.0 -replace github.com/soe-router/soe=../soe
go mod tidy
go build
if grep opentelemetry go.mod; then
	echo "The client alone must not need OpenTelemetry" >&2
	exit 1
fi

mkfifo "$work/ready"
soe dev --nodes 1 --any-ports -o json >"$work/ready" &
started+=($!)
exec 3<"$work/ready"
cluster=$(sed '/}$/{/^[{}]/q;}' <&3 | tr -d ' \n')
field() { sed -E "s/.*\"$1\":\[?\"([^\"]*)\".*/\1/"; }
SOE_SEEDS=$(field seeds <<<"$cluster")
SOE_ADMIN_KEY=$(field admin_key <<<"$cluster")
export SOE_SEEDS SOE_ADMIN_KEY
SOE_KEY=$(soe app add hello --may-call hello -o json | tr -d ' \n' | field key)
export SOE_APP=hello SOE_KEY
./hello serve &
started+=($!)
expect "$(./hello greet Ada)" "Hello, Ada of hello!"

echo "With tracing"
mkdir "$work/traced"
cd "$work/traced"
cp ../soe/client/otelsoe/example/main.go .
go mod init example.com/traced
go mod edit -require github.com/soe-router/soe@v0.0.0 -replace github.com/soe-router/soe=../soe
go mod edit -require github.com/soe-router/soe/client/otelsoe@v0.0.0 -replace github.com/soe-router/soe/client/otelsoe=../soe/client/otelsoe
go mod tidy
SOE_KEY=$(soe app add tracing --may-call tracing -o json | tr -d ' \n' | field key)
spans=$(go run .)
read -r trace _ <<<"$spans"
expect "$spans" "$trace server greet"
expect "$spans" "$trace client tracing/greet"
echo "All four work."
