# Creates the topics that are missing, and changes none that exist.
apiVersion: batch/v1
kind: Job
metadata:
  name: stream-ctr-topics
spec:
  ttlSecondsAfterFinished: 60  # a Job cannot be changed, so it must be gone by the next apply
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: topics
          image: stream-ctr
          args: [topics, --config, /etc/stream-ctr/config.toml]
          env:
            - name: STREAM_CTR_KAFKA_SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: stream-ctr, key: kafka-password, optional: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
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
