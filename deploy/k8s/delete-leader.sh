#!/usr/bin/env bash
# Starts the Job soe-verify, deletes the leader's pod while it runs, and prints its
# report. Fails if a call was lost, repeated or reordered.
#
#   [NAMESPACE=soe] delete-leader.sh [SEEDS]
set -euo pipefail
k() { kubectl --namespace "${NAMESPACE:-soe}" "$@"; }
fail() { echo "$1" >&2; exit 1; }
# The Job's log names each leader as it meets it.
leaders() { k logs job/soe-verify 2>/dev/null | awk '$2 == "leader" { sub(",", "", $3); print $3 }' || true; }
verdict() { k get job soe-verify -o jsonpath='{.status.conditions[?(@.status=="True")].type}' | grep -Ewo 'Complete|Failed' || true; }

image=$(k get statefulset soe -o jsonpath='{.spec.template.spec.containers[0].image}')
k delete job soe-verify --ignore-not-found --cascade=foreground
sed -e "s|soe:dev|$image|" -e "s|soe-client:7420|${1:-&}|" "$(dirname "$0")/verify-job.yaml" |
	k create --filename -

until leader=$(leaders | tail -n 1) && [[ -n $leader$(verdict) ]]; do sleep 1; done
[[ -z $leader ]] || k delete pod "$leader" --wait=false
until result=$(verdict) && [[ -n $result ]]; do sleep 2; done

k logs job/soe-verify
[[ $result == Complete ]] || fail "The check failed."
[[ $(leaders | wc -l) -gt 1 ]] || fail "The check ended before the leader changed. Raise --duration in verify-job.yaml."
echo "Deleted the leader, $leader. No call was lost, repeated or reordered."
