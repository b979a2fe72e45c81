# Apportion as an observer: it can only read, and records the cluster's workload for `apportion compare`.
# Set the image to one built from the Containerfile, and `kubectl apply -f` this file. To fetch the recording:
#
#   kubectl -n kube-system exec deployment/apportion-observer -- cat /var/lib/apportion/recording.jsonl >recording.jsonl
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion-observer
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-observer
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-observer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-observer}
subjects:
  - {kind: ServiceAccount, name: apportion-observer, namespace: kube-system}
---
# The recording is not rotated, so it grows with the number of pods that the cluster has run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: apportion-observer
  namespace: kube-system
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-observer
  namespace: kube-system
spec:
  replicas: 1
  # One master at a time can use the work directory.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: apportion-observer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion-observer}
    spec:
      serviceAccountName: apportion-observer
      # A Service named `apportion` would otherwise set variables that start with APPORTION_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: master
          image: apportion
          imagePullPolicy: IfNotPresent
          args:
            - master
            - --kubernetes
            - --observe
            - --work-dir=/var/lib/apportion/master
            - --record=/var/lib/apportion/recording.jsonl
          env:
            - {name: XDG_CACHE_HOME, value: /var/lib/apportion/cache}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /var/lib/apportion}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: apportion-observer}}
