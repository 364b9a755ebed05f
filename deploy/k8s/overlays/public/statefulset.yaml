apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: soe
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scheme: https
    spec:
      containers:
        - name: soe
          env:
            - {name: SOE_TLS_CERT, value: /etc/soe/tls/tls.crt}
            - {name: SOE_TLS_KEY, value: /etc/soe/tls/tls.key}
            # The ports of soe-public. This takes effect once SOE_TRUSTED_PROXIES names the balancer.
            - {name: SOE_PROXY_PORTS, value: "client,gateway"}
          startupProbe:
            httpGet: {scheme: HTTPS}
          livenessProbe:
            httpGet: {scheme: HTTPS}
          readinessProbe:
            httpGet: {scheme: HTTPS}
          # A cloud's balancer takes longer than a Service to notice that a pod is leaving.
          lifecycle:
            preStop:
              sleep: {seconds: 15}
          # The whole Secret is mounted, with no subPath, so that a renewed certificate reaches the pod.
          volumeMounts:
            - {name: tls, mountPath: /etc/soe/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: soe-tls, defaultMode: 0440}
