# The client port and the gateway on a public load balancer, with TLS from the
# Secret soe-tls. The console stays inside the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - balancer.yaml
labels:
  - pairs:
      app.kubernetes.io/name: soe
patches:
  - path: statefulset.yaml
