apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: soe
spec:
  serviceName: soe
  replicas: 3
  # No node is ready until a majority runs, so starting them in order would never end.
  # update-policy.yaml keeps an update from stopping a pod while another is unready.
  podManagementPolicy: Parallel
  # This also makes the controller try a refused update again as soon as all pods are
  # ready. Its own backoff grows to many minutes.
  minReadySeconds: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: soe
  template:
    metadata:
      labels:
        app.kubernetes.io/name: soe
        # Non-voters have this label too.
        app.kubernetes.io/part-of: soe
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7480"
    spec:
      # Service links would put environment variables named SOE_* among the node's settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # This covers the preStop pause, up to 10 s of draining, and a margin.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: soe
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: soe
      containers:
        - name: soe
          image: soe
          args:
            - server
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/soe/data
            - --advertise=$(POD_NAME).$(DOMAIN):7420
            - --peer-advertise=$(POD_NAME).$(DOMAIN):7421
            # These nodes found the cluster. Further replicas join through them, so
            # scaling needs no change here.
            - --peers=soe-0.$(DOMAIN):7421,soe-1.$(DOMAIN):7421,soe-2.$(DOMAIN):7421
            - --gateway-listen=:7490
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: DOMAIN
              value: soe.$(POD_NAMESPACE).svc
            # Two thirds of the memory limit. The node sheds load to stay within it.
            - name: GOMEMLIMIT
              value: 1GiB
            - name: SOE_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: soe-keys, key: admin-key}
            - name: SOE_CLUSTER_KEY
              valueFrom:
                secretKeyRef: {name: soe-keys, key: cluster-key}
            - name: SOE_ADMIN_KEY_PREVIOUS
              valueFrom:
                secretKeyRef: {name: soe-keys, key: admin-key-previous, optional: true}
            - name: SOE_CLUSTER_KEY_PREVIOUS
              valueFrom:
                secretKeyRef: {name: soe-keys, key: cluster-key-previous, optional: true}
          ports:
            - {name: client, containerPort: 7420}
            - {name: peer, containerPort: 7421}
            - {name: gossip-tcp, containerPort: 7422}
            - {name: gossip-udp, containerPort: 7422, protocol: UDP}
            - {name: http, containerPort: 7480}
            - {name: gateway, containerPort: 7490}
          # /healthz does not depend on other nodes, so a lost quorum restarts no pod.
          # It first answers when the node has read its log.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # Ready means that the node helps to make a quorum, so another pod may be stopped.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 3
          # The pause lets the Services drop the pod before it closes its ports. HTTP
          # clients of the gateway need that, because they do not try another node.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          # There is no CPU limit, because throttling would delay every call, and Raft's heartbeats.
          resources:
            requests: {cpu: 500m, memory: 1536Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/soe}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
