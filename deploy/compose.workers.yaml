# Give this after compose.yaml, and workers encode the impressions. See docs/scaling.md.

services:
  trainer:
    environment: &examples
      STREAM_CTR_EXAMPLES_TOPIC: examples

  worker:
    environment: *examples
    deploy:
      replicas: 2  # at most one for each impression partition
