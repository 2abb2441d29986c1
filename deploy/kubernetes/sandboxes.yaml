# The two namespaces, and all that the server may do in the cluster. Apply this before server.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: towline
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Whoever can create pods here can read this namespace's secrets, so keep none in it but those for pulling images.
apiVersion: v1
kind: Namespace
metadata:
  name: towline-sandboxes
  labels:
    # Commands run as root of their container, which `restricted` forbids.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline
  namespace: towline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline
  namespace: towline-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline
  namespace: towline-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: towline
subjects:
  - kind: ServiceAccount
    name: towline
    namespace: towline
---
# Nothing goes out, and only the server comes in. It takes a network plugin that enforces policies: a pod that
# can still connect to the server is refused.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-the-link
  namespace: towline-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: towline
          podSelector:
            matchLabels:
              app.kubernetes.io/name: towline
      ports:
        - port: 7478
