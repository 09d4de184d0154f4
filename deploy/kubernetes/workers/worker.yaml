apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-ctr-worker
spec:
  replicas: 3  # at most one for each impression partition
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ctr-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-ctr-worker}
    spec:
      containers:
        - name: worker
          image: stream-ctr
          args: [join, --config, /etc/stream-ctr/config.toml, --metrics-host, 0.0.0.0, --metrics-port, "9100"]
          env:
            - {name: STREAM_CTR_LOG_FORMAT, value: json}
            - {name: STREAM_CTR_EXAMPLES_TOPIC, value: stream-ctr-examples}
            - name: STREAM_CTR_STORE
              valueFrom:
                secretKeyRef: {name: stream-ctr, key: trainer-store}
            - name: STREAM_CTR_KAFKA_SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: stream-ctr, key: kafka-password, optional: true}
          ports: [{name: http, containerPort: 9100}]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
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
            - {name: config, mountPath: /etc/stream-ctr, readOnly: true}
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
        - {name: config, configMap: {name: stream-ctr}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stream-ctr-worker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-ctr-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ctr-worker}
