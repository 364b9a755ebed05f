# The base as it is: three nodes on three hosts, for clients inside the cluster.
# docs/kubernetes.md is the manual.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
