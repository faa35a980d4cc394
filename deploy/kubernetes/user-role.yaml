# What a user of `fedrig run --on kubernetes` needs, all within one namespace. An administrator grants it so:
#
#   kubectl --namespace NAMESPACE apply --filename user-role.yaml
#   kubectl --namespace NAMESPACE create rolebinding fedrig-user --role fedrig-user --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fedrig-user}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [secrets, serviceaccounts, services], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [create, get, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, delete]}
  # The dashboard, the inputs and the results all travel through forwarded ports.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [create, get]}
  # To say why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Only to hand it on to the server's pod, which sets the CPU quotas.
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
