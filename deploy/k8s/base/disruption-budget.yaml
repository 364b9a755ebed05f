apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: soe
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: soe
