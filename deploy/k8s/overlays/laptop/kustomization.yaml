# Three small nodes on a cluster of one host, such as kind, minikube or k3d.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: StatefulSet, name: soe}
    path: statefulset.yaml
