# Puts the cluster under load, and fails if a call is lost, repeated or reordered.
# delete-leader.sh runs it with the image of the StatefulSet.
apiVersion: batch/v1
kind: Job
metadata:
  name: soe-verify
spec:
  # A second try could hide what the first one found.
  backoffLimit: 0
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: soe-verify
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: verify
          image: soe:dev
          args: [verify, --duration=45s, --pause=10ms, --timeout=1m]
          env:
            - {name: SOE_SEEDS, value: "soe-client:7420"}
            - name: SOE_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: soe-keys, key: admin-key}
            # Trusts the CA of soe-tls, if there is one, beside the public ones.
            - {name: SSL_CERT_DIR, value: /etc/soe/ca}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: ca, mountPath: /etc/soe/ca, readOnly: true}
      volumes:
        - name: ca
          secret:
            secretName: soe-tls
            optional: true
            items:
              - {key: ca.crt, path: ca.crt}
