# Gives each pod its DNS name, soe-N.soe. Nodes must find each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: soe
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: soe
  ports:
    - {name: client, port: 7420, targetPort: client}
    - {name: peer, port: 7421, targetPort: peer}
---
# The one seed that a client needs, and the gateway.
apiVersion: v1
kind: Service
metadata:
  name: soe-client
spec:
  selector:
    app.kubernetes.io/name: soe
  ports:
    - {name: client, port: 7420, targetPort: client}
    - {name: gateway, port: 7490, targetPort: gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: soe-console
spec:
  selector:
    app.kubernetes.io/name: soe
  ports:
    - {name: http, port: 7480, targetPort: http}
