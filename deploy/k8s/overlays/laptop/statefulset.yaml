- op: remove
  path: /spec/template/spec/affinity
- op: replace
  path: /spec/template/spec/containers/0/resources
  value:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 384Mi}
- op: test
  path: /spec/template/spec/containers/0/env/3/name
  value: GOMEMLIMIT
- op: replace
  path: /spec/template/spec/containers/0/env/3/value
  value: 256MiB
- op: replace
  path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage
  value: 1Gi
