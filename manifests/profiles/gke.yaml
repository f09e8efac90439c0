# Google Kubernetes Engine. Cloud Storage speaks S3 with an HMAC key, not with workload identity.
namespace: rl
image: us-docker.pkg.dev/my-project/rl/rlfleet:0.1.0-cpu
submitter: {image: "us-docker.pkg.dev/my-project/rl/rlfleet:0.1.0-slim"}
serviceAccount: rlfleet-runner
store:
  url: s3://my-bucket/rlfleet
  endpoint: https://storage.googleapis.com
  region: auto
  credentialsSecret: rlfleet-s3
autoscaling: true
headPool: system
pools:
  system:
    # The default pool's e2-medium is too small for a head, so add one:
    #   gcloud container node-pools create system --cluster CLUSTER --machine-type e2-standard-4
    nodeSelector: {cloud.google.com/gke-nodepool: system}
  cpu:
    nodeSelector: {cloud.google.com/gke-spot: "true"}
    tolerations: [{key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}]
  gpu:
    nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    gpuResource: nvidia.com/gpu
    image: us-docker.pkg.dev/my-project/rl/rlfleet:0.1.0
