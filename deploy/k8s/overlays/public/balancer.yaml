apiVersion: v1
kind: Service
metadata:
  name: soe-public
spec:
  type: LoadBalancer
  # Keeps each client's address, on which bans and limits depend.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: soe
  ports:
    - {name: client, port: 7420, targetPort: client}
    - {name: gateway, port: 443, targetPort: gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: soe-public
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [soe, soe-nonvoter]}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 7420}
        - {port: 7490}
