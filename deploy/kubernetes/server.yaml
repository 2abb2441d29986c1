# Two replicas. Put your own image in both places where it is named, and create their secret first:
#
#   kubectl create secret generic towline -n towline \
#     --from-literal=TOWLINE_TOKEN=... --from-literal=TOWLINE_DATABASE_URL=postgres://... \
#     --from-literal=ANTHROPIC_API_KEY=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline
  namespace: towline
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: towline
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline
    spec:
      serviceAccountName: towline
      # Above TOWLINE_SHUTDOWN_GRACE, with time left to stop the sandboxes.
      terminationGracePeriodSeconds: 45
      # Their names would begin with TOWLINE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline
      containers:
        - name: towline
          image: registry.example.com/towline:0.1.0
          ports:
            - name: http
              containerPort: 7477
          # Model keys, and any other setting that is secret.
          envFrom:
            - secretRef:
                name: towline
          env:
            - name: TOWLINE_TOKEN
              valueFrom:
                secretKeyRef: { name: towline, key: TOWLINE_TOKEN }
            - name: TOWLINE_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: towline, key: TOWLINE_DATABASE_URL }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: TOWLINE_REPLICA_URL
              value: http://$(POD_IP):7477
            - name: TOWLINE_RUNTIME
              value: kubernetes
            - name: TOWLINE_NAMESPACE
              value: towline-sandboxes
            - name: TOWLINE_PROXY_IMAGE
              value: registry.example.com/towline:0.1.0
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          # Not /readyz: a restart does not mend a database that is away.
          livenessProbe:
            tcpSocket: { port: http }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: towline
  namespace: towline
spec:
  selector:
    app.kubernetes.io/name: towline
  ports:
    - { name: http, port: 7477, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline
  namespace: towline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline
