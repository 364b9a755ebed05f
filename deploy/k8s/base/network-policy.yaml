apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: soe
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [soe, soe-nonvoter]}
  policyTypes: [Ingress]
  ingress:
    # Only the nodes may use the Raft and gossip ports.
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [soe, soe-nonvoter]}
      ports:
        - {port: 7421}
        - {port: 7422}
        - {port: 7422, protocol: UDP}
    # Any pod in the cluster may use the client port and the gateway.
    - from:
        - namespaceSelector: {}
      ports:
        - {port: 7420}
        - {port: 7490}
    # Pods in this namespace and in Prometheus's may use the console and the metrics.
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: 7480}
