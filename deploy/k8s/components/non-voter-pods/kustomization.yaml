# Turns a copy of an installation into its non-voters, so that they have the same image
# and settings as the voters. What is left is a StatefulSet and a disruption budget,
# both named soe-nonvoter.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
nameSuffix: -nonvoter
# With another name, a ready non-voter never counts in the budget that guards the quorum.
labels:
  - pairs:
      app.kubernetes.io/name: soe-nonvoter
    includeSelectors: true
patches:
  - target: {kind: StatefulSet}
    path: statefulset.yaml
  - target: {kind: Service}
    patch: '{$patch: delete, apiVersion: v1, kind: Service, metadata: {name: any}}'
  - target: {kind: NetworkPolicy}
    patch: '{$patch: delete, apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: any}}'
