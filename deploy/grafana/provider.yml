apiVersion: 1
providers:
  - name: stream-ctr
    type: file
    options:
      path: /etc/stream-ctr
