#!/usr/bin/env bash
# Installs or updates SOE in the current kubectl context, and waits until it is ready.
#
#   [NAMESPACE=soe] install.sh [laptop | public | non-voters | public-non-voters | FOLDER]
set -euo pipefail
here=$(dirname "$0")
namespace=${NAMESPACE:-soe}
k() { kubectl --namespace "$namespace" "$@"; }
newkey() { od -An -tx1 -N24 /dev/urandom | tr -d ' \n'; }

folder=${1:-$here}
[[ ! -d $here/overlays/$folder ]] || folder=$here/overlays/$folder
[[ -d $folder ]] || { echo "$folder is neither a folder nor one of $here/overlays" >&2; exit 2; }
manifests=$(kubectl kustomize "$folder")

# A namespace that is already there keeps its own rules.
found=$(k get namespace "$namespace" --ignore-not-found -o name)
if [[ -z $found ]]; then
	k create namespace "$namespace"
	k label namespace "$namespace" pod-security.kubernetes.io/{enforce,warn}=restricted
fi

if [[ $manifests == *"secretName: soe-tls"* ]] && ! k get secret soe-tls >/dev/null; then
	echo "First add the certificate: kubectl -n $namespace create secret tls soe-tls --cert FILE --key FILE" >&2
	exit 2
fi

# With non-voters, the Services select by a label that the first release's pods lack.
if [[ $manifests == *--voter=false* && -n $(k get pods --selector 'app.kubernetes.io/name=soe,!app.kubernetes.io/part-of' -o name) ]]; then
	echo "First upgrade the voters, with an overlay that has no non-voters." >&2
	exit 2
fi

found=$(k get secret soe-keys --ignore-not-found -o name)
if [[ -z $found ]]; then
	printf 'admin-key=%s\ncluster-key=%s\n' "$(newkey)" "$(newkey)" |
		k create secret generic soe-keys --from-env-file /dev/stdin
fi

if ! policy=$(k apply --filename "$here/update-policy.yaml"); then
	echo "Warning: until a cluster admin applies $here/update-policy.yaml, an update may stop a pod while another is not ready." >&2
elif [[ $policy == *created* ]]; then
	sleep 3 # The API server loads new policies once a second, and the update must not start sooner.
fi

k apply --filename - <<<"$manifests"
k rollout status statefulset/soe --timeout 10m
if [[ $manifests == *--voter=false* ]]; then
	k rollout status statefulset/soe-nonvoter --timeout 10m
fi
