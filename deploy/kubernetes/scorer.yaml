apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-ctr-scorer
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ctr-scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-ctr-scorer}
    spec:
      containers:
        - name: scorer
          image: stream-ctr
          args: [serve, --host, 0.0.0.0, --port, "8080", --workers, "1", --wait, 4m, --cache, /tmp/model.cache]
          env:
            - {name: STREAM_CTR_LOG_FORMAT, value: json}
            - name: STREAM_CTR_STORE
              valueFrom:
                secretKeyRef: {name: stream-ctr, key: scorer-store}
            - name: STREAM_CTR_TOKEN
              valueFrom:
                secretKeyRef: {name: stream-ctr, key: token}
          ports: [{name: http, containerPort: 8080}]
          resources:
            requests: {cpu: "1", memory: 640Mi}
            limits: {memory: 1Gi}
          lifecycle:
            preStop:  # keep answering until the Service has stopped sending
              exec: {command: [sleep, "5"]}
          startupProbe:  # long enough to compile, on another kind of CPU than the image was built on
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named stream-ctr would set STREAM_CTR_PORT
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stream-ctr-scorer}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-ctr-scorer
spec:
  selector: {app.kubernetes.io/name: stream-ctr-scorer}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-ctr-scorer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ctr-scorer}
