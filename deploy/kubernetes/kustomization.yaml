# Needs the Secret stream-ctr. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [topics.yaml, trainer.yaml, scorer.yaml]
# components: [workers]  # for more traffic than one trainer can read

images:
  - name: stream-ctr
    newName: registry.invalid/stream-ctr  # where you pushed it
    newTag: 0.1.0

configMapGenerator:
  - name: stream-ctr
    files: [config.toml]
