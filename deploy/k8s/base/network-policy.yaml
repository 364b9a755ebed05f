apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: soe
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: soe
  policyTypes: [Ingress]
  ingress:
    # Raft and gossip: the nodes alone.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: soe
      ports:
        - {port: 7421}
        - {port: 7422}
        - {port: 7422, protocol: UDP}
    # Clients and the gateway: any pod in the cluster.
    - from:
        - namespaceSelector: {}
      ports:
        - {port: 7420}
        - {port: 7490}
    # The console and the metrics: this namespace, and Prometheus's.
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: 7480}
