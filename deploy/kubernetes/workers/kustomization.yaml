# Adds workers, and has the trainers learn from their blocks. See docs/scaling.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [worker.yaml]

patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: stream-ctr-trainer
      spec:
        template:
          spec:
            containers:
              - name: trainer
                env: [{name: STREAM_CTR_EXAMPLES_TOPIC, value: stream-ctr-examples}]
                resources:
                  requests: {cpu: "2"}
