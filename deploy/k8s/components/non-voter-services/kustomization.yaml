# Gives the non-voters DNS names, and has the clients' Services lead to them too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Service, name: soe|soe-client|soe-public}
    patch: |
      - op: replace
        path: /spec/selector
        value: {app.kubernetes.io/part-of: soe}
