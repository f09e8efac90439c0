# Amazon EKS with Karpenter. There is no Secret: bind an IAM role to the service account, with
# EKS Pod Identity or the chart's runnerAccount.annotations.
namespace: rl
image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/rlfleet:0.1.0-cpu
submitter: {image: "111122223333.dkr.ecr.us-east-1.amazonaws.com/rlfleet:0.1.0-slim"}
serviceAccount: rlfleet-runner
store:
  url: s3://my-bucket/rlfleet
  region: us-east-1
autoscaling: true
headPool: system
pools:
  system:
    nodeSelector: {karpenter.sh/nodepool: default, karpenter.sh/capacity-type: on-demand}
  cpu:
    nodeSelector: {karpenter.sh/nodepool: default, karpenter.sh/capacity-type: spot}
  gpu:
    nodeSelector: {karpenter.sh/nodepool: gpu}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    gpuResource: nvidia.com/gpu
    image: 111122223333.dkr.ecr.us-east-1.amazonaws.com/rlfleet:0.1.0
