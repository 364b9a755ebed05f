# The public overlay, with nodes that hold connections and have no vote. They are the
# StatefulSet soe-nonvoter, which can be scaled between 0 and 24 at any time.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../public
  - pods
components:
  - ../../components/non-voter-services
