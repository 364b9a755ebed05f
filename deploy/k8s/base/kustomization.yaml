# The namespace and the Secret soe-keys are not here, so that no key is committed
# and "kubectl delete -k" leaves the keys and the volumes. install.sh makes them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
  - network-policy.yaml
labels:
  - pairs:
      app.kubernetes.io/name: soe
images:
  - name: soe
    newName: soe # where you pushed the image
    newTag: dev
