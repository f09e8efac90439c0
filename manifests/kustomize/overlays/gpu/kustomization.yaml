# The same study with more seeds, on GPUs. The seeds that the base has trained are reused.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Experiment, name: cartpole}
    patch: |
      - {op: replace, path: /spec/resources, value: {pool: gpu, workers: 2, cpus: 4, gpus: 1, memory: 12Gi}}
      - {op: replace, path: /spec/stages/0/train/seeds, value: 64}
