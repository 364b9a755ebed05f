# A StatefulSet's rolling update does not consult the disruption budget. Under the
# Parallel policy it stops the last pod even while another is unready, which costs the
# quorum. This policy refuses that deletion, and the controller tries again later.
#
# It is cluster-wide and serves every installation, so it is not in the kustomization,
# where "kubectl delete -k" would take it from the others. install.sh applies it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: soe-update
spec:
  paramKind: {apiVersion: policy/v1, kind: PodDisruptionBudget}
  matchConstraints:
    objectSelector:
      matchLabels:
        app.kubernetes.io/name: soe
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  # An operator may still delete any pod, and an unready pod may always be replaced.
  # So a broken cluster can be repaired, and a bad update rolled back.
  matchConditions:
    - name: by-the-statefulset-controller
      expression: >-
        request.userInfo.username in
        ["system:serviceaccount:kube-system:statefulset-controller", "system:kube-controller-manager"]
    - name: of-a-ready-pod
      expression: >-
        oldObject.status.?conditions.orValue([]).exists(c, c.type == "Ready" && c.status == "True")
  validations:
    # disruptionsAllowed would not do, because it is 0 for a StatefulSet that is scaled to 0.
    - expression: params.status.currentHealthy > params.status.desiredHealthy
      message: another SOE pod is not ready, so stopping this one could cost the quorum
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: soe-update
spec:
  policyName: soe-update
  validationActions: [Deny]
  # With no namespace here, the budget is the one in the pod's own.
  paramRef:
    selector:
      matchLabels:
        app.kubernetes.io/name: soe
    parameterNotFoundAction: Allow
