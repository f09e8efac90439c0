apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: cartpole
spec:
  resources: {workers: 1, cpus: 2, memory: 4Gi}
  stages:
    - name: ppo
      train: {env: CartPole-v1, algorithm: ppo, steps: 100000, seeds: 4}
    - name: final
      evaluate: {agents: ppo, episodes: 100}
