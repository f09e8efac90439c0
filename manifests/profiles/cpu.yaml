# A plain cluster without GPUs or node pools, and any S3-compatible store.
namespace: rl
image: registry.example.com/rlfleet:0.1.0-cpu
submitter: {image: "registry.example.com/rlfleet:0.1.0-slim"}
serviceAccount: rlfleet-runner
store:
  url: s3://rl-results
  endpoint: https://s3.example.com
  credentialsSecret: rlfleet-s3
