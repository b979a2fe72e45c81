# Apportion as a second scheduler, for pods with `schedulerName: apportion`.
# Set the image to one built from the Containerfile, and `kubectl apply -f` this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  # Eviction is for preemption, and for a gang that could be bound only in part.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  # A pod's status carries why it waits, the node that it is nominated for, and why it was evicted.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion
  namespace: kube-system
rules:
  # The Lease has the scheduler's name, so change this if you change `scheduler_name`.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [apportion]
    verbs: [get, update]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion}
subjects:
  - {kind: ServiceAccount, name: apportion, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: apportion
  namespace: kube-system
data:
  # The master reads this at start. After an edit: kubectl -n kube-system rollout restart deployment/apportion
  master.toml: |
    # Of the shipped placers, this one leaves the fewest GPUs stranded.
    [placer]
    policy = "lookahead"

    [kubernetes]
    scheduler_name = "apportion"

    # A pod's role is its namespace. This lets the pods of `research` choose eng/ml with the label `queue: eng.ml`.
    # [kubernetes.queues]
    # research = ["eng/ml"]

    # [roles."eng/ml"]
    # limit = "gpus:16"
---
# The work directory keeps what Kubernetes does not know: swapped policies, quota set by command, and past usage.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: apportion
  namespace: kube-system
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion
  namespace: kube-system
spec:
  replicas: 1
  # One master at a time can use the work directory.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: apportion}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion}
    spec:
      serviceAccountName: apportion
      priorityClassName: system-cluster-critical
      # A Service named `apportion` would otherwise set variables that start with APPORTION_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # The master does not use a cache of compiled policies that has been opened to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        # The master listens on the pod's loopback only. Reach it with `kubectl exec` or `kubectl port-forward`.
        - name: master
          image: apportion
          imagePullPolicy: IfNotPresent
          args:
            - master
            - --kubernetes
            - --work-dir=/var/lib/apportion/master
            - --config=/etc/apportion/master.toml
          env:
            - {name: XDG_CACHE_HOME, value: /var/lib/apportion/cache}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /var/lib/apportion}
            - {name: config, mountPath: /etc/apportion, readOnly: true}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: apportion}}
        - {name: config, configMap: {name: apportion}}
