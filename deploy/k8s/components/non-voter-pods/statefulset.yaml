- op: replace
  path: /spec/replicas
  value: 2
# A non-voter's folder has nothing that the voters lack.
- op: add
  path: /spec/persistentVolumeClaimRetentionPolicy
  value: {whenScaled: Delete, whenDeleted: Delete}
# There may be more of them than hosts.
- op: add
  path: /spec/template/spec/affinity
  value: {}
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --voter=false
