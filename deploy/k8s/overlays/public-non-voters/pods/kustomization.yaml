apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../public
components:
  - ../../../components/non-voter-pods
