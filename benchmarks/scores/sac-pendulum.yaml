# RL Baselines3 Zoo's settings. Its published score is -157.
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata:
  name: sac-pendulum
spec:
  stages:
    - name: agents
      train:
        env: Pendulum-v1
        algorithm: sac
        steps: 2e4
        seeds: 3
        eval: {every: 2e3}
        params: {learning_rate: 1e-3}
    - name: final
      evaluate: {agents: agents, episodes: 100}
    - name: best
      evaluate: {agents: agents, checkpoints: best, episodes: 100}
