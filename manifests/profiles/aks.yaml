# Azure Kubernetes Service. Blob Storage has no S3 interface, so name another store, or use the
# chart's builtinStore.
namespace: rl
image: myregistry.azurecr.io/rlfleet:0.1.0-cpu
submitter: {image: "myregistry.azurecr.io/rlfleet:0.1.0-slim"}
serviceAccount: rlfleet-runner
store:
  url: s3://rl-results
  endpoint: https://s3.example.com
  credentialsSecret: rlfleet-s3
autoscaling: true
headPool: system
pools:
  system:
    nodeSelector: {kubernetes.azure.com/agentpool: nodepool1}
  cpu:
    nodeSelector: {kubernetes.azure.com/scalesetpriority: spot}
    tolerations:
      - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
  gpu:
    nodeSelector: {kubernetes.azure.com/agentpool: gpu}
    tolerations: [{key: sku, operator: Exists, effect: NoSchedule}]
    gpuResource: nvidia.com/gpu
    image: myregistry.azurecr.io/rlfleet:0.1.0
